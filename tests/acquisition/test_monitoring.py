"""The synchronisation check before a run, and monitoring during it."""

import h5py
import numpy as np
import pytest

from drivers.camera import Roi
from drivers.slm import SlmSettings
from labapp.acquisition.frame_sync import FrameSyncError
from labapp.acquisition.modes import create_mode
from labapp.acquisition.run import Run
from labapp.acquisition.sequencer import CaptureSequencer
from labapp.bench import Bench
from labapp.export.report import write_report
from labapp.profile import Profile
from labapp.storage.dataset import Dataset
from labapp.storage.layout import REFERENCE_INTERVAL_FRAMES, FrameFlag
from models.common.errors import LabError
from tests.acquisition.benches import PLAN, call_after_frame, dim_laser, find_flagged_frames
from tests.acquisition.dataset_checks import find_wrong_frames, read_array


def create_bench_with_settle_time(settle_s):
    return Bench(Profile(slm=SlmSettings(settle_s=settle_s)), simulate=True)


def test_frame_without_settling_shows_previous_pattern():
    with create_bench_with_settle_time(0) as bench:
        sequencer = CaptureSequencer(bench, Roi.around(bench.profile.camera.axis_px, 128))
        first, second, _ = create_mode(PLAN, bench).codes
        templates = [
            sequencer.capture_repeats(code, 1e-4, 1, wait_s=1)[0].compute_thumbnail(2)
            for code in (second, first)
        ]
        [early] = sequencer.capture_frames([second], 1e-4)
    own, previous = (np.linalg.norm(early.compute_thumbnail(2) - one) for one in templates)
    assert previous < own / 3


@pytest.mark.parametrize("settle_s", [0, 0.03])
def test_sync_check_rejects_short_settling_time(path, settle_s):
    with (
        create_bench_with_settle_time(settle_s) as bench,
        pytest.raises(FrameSyncError, match=r"earlier one.*slm.settle_s"),
    ):
        Run(bench, PLAN, path).execute()
    assert not path.exists()


def test_preflight_rejects_camera_lagging_one_frame(bench, path, monkeypatch):
    scene, pending = bench.simulation.scene, []
    signal = scene.compute_signal

    def compute_delayed_signal(*exposure):
        pending.append(signal(*exposure))
        return pending.pop(0) if len(pending) > 1 else pending[0].clone()

    monkeypatch.setattr(scene, "compute_signal", compute_delayed_signal)
    with pytest.raises(LabError, match="old frames"):
        Run(bench, PLAN, path).execute()
    assert not path.exists()


def test_sync_check_rejects_frozen_slm(bench, path, monkeypatch):
    bench.slm.load(np.random.default_rng(0).integers(0, 255, bench.slm.shape, np.uint8))
    bench.slm.show()
    monkeypatch.setattr(bench.slm, "show", lambda: None)
    with pytest.raises(FrameSyncError, match="does not follow"):
        Run(bench, PLAN, path).execute()


def test_run_confirms_no_frame_of_frozen_slm(bench, path, monkeypatch):
    freeze = call_after_frame(5, lambda: monkeypatch.setattr(bench.slm, "show", lambda: None))
    with pytest.raises(LabError, match="SLM has frozen"):
        Run(bench, PLAN, path).execute(freeze)
    assert not find_wrong_frames(path)


def test_run_retakes_skipped_pattern(bench, path, monkeypatch):
    skip = call_after_frame(5, lambda: monkeypatch.setattr(bench.slm, "show", monkeypatch.undo))
    assert Run(bench, PLAN, path).execute(skip).complete
    assert find_flagged_frames(path, FrameFlag.RETAKEN) == [7] and not find_wrong_frames(path)


@pytest.mark.parametrize("power", [0, 0.3, 30], ids=["dark", "dim", "saturated"])
def test_run_retakes_suspect_frame(bench, path, power):
    flicker = call_after_frame(5, lambda: dim_laser(bench, power, 0.15))
    assert Run(bench, PLAN, path).execute(flicker).complete
    assert read_array(path, "record/flags").tolist() == [0] * 6 + [FrameFlag.RETAKEN] + [0] * 5
    assert not find_wrong_frames(path)


def test_run_stores_and_flags_overexposed_frames(bench, path):
    assert Run(bench, PLAN.updated(exposure_ms=40), path).execute().complete
    assert len(find_flagged_frames(path, FrameFlag.SATURATED)) == PLAN.count
    assert find_flagged_frames(path, FrameFlag.RETAKEN) == [0] and not find_wrong_frames(path)


@pytest.mark.parametrize("power", [0, 0.05, 5], ids=["blocked", "leaking", "stray light"])
def test_run_pauses_until_power_recovers(bench, path, power):
    reports, block = [], call_after_frame(5, lambda: dim_laser(bench, power, 30))
    assert Run(bench, PLAN, path).execute(lambda one: (reports.append(one), block(one))).complete
    assert any(report.pause_reason for report in reports)
    assert (reports[-1].stage, reports[-1].pause_reason) == ("acquiring", None)
    assert not find_wrong_frames(path)


def test_run_detects_beam_blocked_at_first_frame(bench, path):
    def block_after_file_creation(at):
        if path.exists() and not blocked:
            blocked.append(at)
        return 0.05 if blocked and at < blocked[0] + 0.8 else 1.0

    blocked, bench.simulation.scene.power = [], block_after_file_creation
    assert Run(bench, PLAN, path).execute().complete
    assert blocked and not find_wrong_frames(path)


def test_run_times_out_on_blocked_beam(bench, path):
    with pytest.raises(LabError, match=r"(?s)10 minutes, the beam is blocked.*--resume"):
        Run(bench, PLAN, path).execute(call_after_frame(5, lambda: dim_laser(bench, 0, 1e6)))
    assert not find_wrong_frames(path)


def test_run_previews_trial_frames_before_stored_frames(bench, path):
    reports = []
    Run(bench, PLAN, path).execute(reports.append)
    previews = [report.preview for report in reports if report.preview]
    trials, stored = previews[: -PLAN.count], previews[-PLAN.count :]
    assert [preview.index for preview in stored] == list(range(PLAN.count))
    assert {preview.index for preview in trials} == {None}
    assert {bool(preview.capture.request.truth) for preview in trials} == {True, False}


def test_drift_sample_has_index_of_preceding_frame(bench, path):
    run = Run(bench, PLAN.updated(count=REFERENCE_INTERVAL_FRAMES + 1), path)
    run.execute(call_after_frame(6, run.cancel))
    with Dataset(path) as dataset:
        assert dataset.read_drift_samples().frame.tolist() == [dataset.done.nonzero()[0][-1]] == [6]
    with h5py.File(
        path, "r+"
    ) as file:  # as a reader may find it while the drift check is being written
        file["drift/shift_px"][0] = np.nan
    with Dataset(path) as dataset:
        assert dataset.get_summary()["largest_shift_px"] is None
    assert write_report(path).exists()


def test_run_records_power_and_position_drift(bench, path):
    def apply_drift():
        dim_laser(bench, 0.9, 1e6)
        bench.simulation.scene.axis_px = 601.5, 958

    run = Run(bench, PLAN.updated(count=REFERENCE_INTERVAL_FRAMES + 4), path)
    assert run.execute(call_after_frame(REFERENCE_INTERVAL_FRAMES + 1, apply_drift)).complete
    assert read_array(path, "drift/power") == pytest.approx([1, 0.9], abs=0.01)
    assert read_array(path, "drift/shift_px") == pytest.approx(
        np.array([[0, 0], [1.5, -2]]), abs=0.15
    )
    with Dataset(path) as dataset:
        assert dataset.get_summary()["largest_shift_px"] == pytest.approx(2.5, abs=0.2)


def test_beam_shift_invalidates_only_current_block(bench, path):
    def shift_axis():
        bench.simulation.scene.axis_px = 600, 975

    run = Run(bench, PLAN.updated(count=REFERENCE_INTERVAL_FRAMES + 4), path)
    with pytest.raises(LabError, match="moved by 15 pixels"):
        run.execute(call_after_frame(REFERENCE_INTERVAL_FRAMES + 1, shift_axis))
    assert read_array(
        path, "confirmed"
    ).sum() == REFERENCE_INTERVAL_FRAMES and not find_wrong_frames(path)


@pytest.mark.parametrize(("power", "cause"), [(0, "no light"), (1e4, "Dim the laser")])
def test_auto_exposure_rejects_power_out_of_range(bench, path, power, cause):
    dim_laser(bench, power, 1e6)
    with pytest.raises(LabError, match=cause):
        Run(bench, PLAN, path).execute()


@pytest.mark.parametrize("power", [0.02, 1, 10])
def test_auto_exposure_scales_inversely_with_power(bench, path, power):
    dim_laser(bench, power, 1e6)
    assert Run(bench, PLAN, path).execute().exposure_s * power == pytest.approx(0.002, rel=0.3)
