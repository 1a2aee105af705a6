"""The joint fit on devices other than the host, and on frames without signal."""

import pytest
import torch

from calibration.capture import StepError
from calibration.joint_fit import JointFit, PatternFrames
from calibration.steps import model
from labapp import Bench, CalibrationRun, InputError, Profile
from labapp.calibration_run import create_nominal_calibration
from tests.models.host_sync import META, SyncCounter

CALIBRATION = create_nominal_calibration(Profile(slm={"object_px": 32}), {})
ORIGIN_PX = tuple(centre - 32 for centre in CALIBRATION.axis_px)


def create_blank_data():
    patterns = torch.zeros(6, 32, 32, dtype=torch.uint8)
    return PatternFrames(patterns, torch.zeros(6, 64, 64), ORIGIN_PX)


class DeviceSyncCounter(SyncCounter):
    """Ignores reads of scalars that are on the host, as Adam's step counts are."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func is torch.ops.aten._local_scalar_dense.default and args[0].is_cpu:
            return func(*args)
        return super().__torch_dispatch__(func, types, args, kwargs)


def test_joint_fit_iterations_never_synchronise():
    fit, indices = JointFit(create_blank_data(), CALIBRATION, META), torch.arange(6)
    fit.register_frames(indices, 0)  # fills the caches
    with DeviceSyncCounter() as counter:
        fit.minimise_misfit(indices, 3, lambda: None, blur_elements=1, fits_residual=True)
    assert counter.synchronisations == ["aten._to_copy"]  # all batches' indices, before the loop
    assert all(parameter.grad.is_meta for parameter in fit.estimate.offsets.values())


def test_joint_fit_rejects_frames_without_signal(monkeypatch):
    monkeypatch.setattr(model, "ITERATION_COUNTS", (2, 2, 2))
    with pytest.raises(StepError, match="no usable signal"):
        model.fit_model(create_blank_data(), CALIBRATION.updated(dark_counts=2), "cpu")


def test_calibration_run_rejects_unknown_device():
    with Bench(simulate=True) as bench, pytest.raises(InputError, match="must be cpu"):
        CalibrationRun(bench, device="cuda:99")


def test_calibration_run_is_cancelled_during_joint_fit(monkeypatch):
    monkeypatch.setattr(model, "ITERATION_COUNTS", (10_000,) * 3)
    counts = []

    def cancel_once_frames_stop(progress):
        counts.append(progress.done)
        if counts.count(progress.done) == 3:
            run.cancel()

    with Bench(Profile(slm={"object_px": 32}), simulate=True) as bench:
        run = CalibrationRun(bench, steps=["model"])
        assert run.execute(cancel_once_frames_stop) is None and bench.calibration is None
    assert counts.count(counts[-1]) == 3
