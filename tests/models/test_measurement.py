from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from models.common.errors import InputError
from models.measurement import CdiGeometry, CdpGeometry, Measurement
from models.options import SolverOptions
from models.solve import solve
from tests.models.objects import run_method

FRAMES = np.ones((2, 16, 16))
SUPPORT = np.pad(np.ones((8, 8), bool), 4)


def make_frames_with_value(value):
    frames = FRAMES.copy()
    frames[1, 2, 3] = value
    return frames


def create_cdp(frames=FRAMES, masks=FRAMES):
    return Measurement(frames[None], CdpGeometry(masks))


def create_cdi(frames=FRAMES, support=None, **values):
    return Measurement(frames[None], CdiGeometry(support), **values)


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (lambda: create_cdp(masks=FRAMES[:1]), "shape of the masks"),
        (lambda: create_cdp(FRAMES[0], FRAMES[0]), "must be a stack"),
        (lambda: create_cdp(make_frames_with_value(np.nan)), "frames hold NaNs"),
        (lambda: create_cdp(masks=make_frames_with_value(np.inf)), "masks hold NaNs"),
        (lambda: create_cdp(masks=0 * FRAMES), "pass no light"),
        (lambda: create_cdp(1j * FRAMES), "real numbers"),
        (lambda: create_cdi(0 * FRAMES), "no light"),
        (lambda: create_cdi(support=SUPPORT[1:]), "shape of the support"),
        (lambda: create_cdi(support=SUPPORT & False), "support is empty"),
        (lambda: create_cdi(support=SUPPORT | True), "fills the frame"),
        (lambda: create_cdi(valid=SUPPORT[1:]), "valid pixels"),
        (lambda: create_cdi(dark_counts=FRAMES[0, 1:]), "dark frames"),
        (lambda: create_cdi(dark_counts=5, full_scale=4), "not above the dark level"),
        (lambda: create_cdi(exposure=np.array([1, 0])), "above zero"),
    ],
)
def test_bad_measurement_is_rejected_with_cause(create, message):
    with pytest.raises(InputError, match=message):
        run_method(create())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "magic"}, "method"),
        ({"method": "sisprnet"}, "defocused frames"),
        ({"method": None, "refine": True}, "`refine` applies to sisprnet"),
        ({"method": "ap", "denoiser": "tv"}, "`denoiser` applies to lpr"),
        ({"seed": 0}, "only to CDI"),
        ({"denoiser": "absent.safetensors"}, "no file"),
        ({"denoiser": __file__}, "no FFDNet weights"),
        ({"device": "gpu"}, "`device` must be cpu"),
        ({"device": "cuda:99"}, "`device` must be cpu"),
    ],
)
def test_unsuitable_option_is_rejected_with_cause(options, message):
    with pytest.raises(InputError, match=message):
        run_method(create_cdp(), **options)


@pytest.mark.parametrize("measurement", [create_cdp(), create_cdi(support=SUPPORT)])
def test_job_beyond_free_memory_is_rejected(measurement, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=1000))
    with pytest.raises(InputError, match="memory"):
        run_method(measurement, device="cpu")


@pytest.mark.parametrize("measurement", [create_cdp(), create_cdi()])
def test_featureless_frames_give_finite_result(measurement):
    result = run_method(measurement, denoiser="tv")
    assert np.isfinite([*result.amplitude.flat, *result.phase.flat, result.misfit]).all()


def test_solver_never_receives_ground_truth(monkeypatch):
    monkeypatch.setattr("models.solve.reconstruct_cdp", lambda measurement, _: measurement)
    [received] = solve(replace(create_cdp(), truth=FRAMES[:1]), SolverOptions())
    assert received.truth is None
