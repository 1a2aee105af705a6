"""Pausing, cancelling, failing disks, kills and resuming."""

import errno
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
from PIL import Image

from labapp.acquisition.run import Run
from labapp.bench import Bench
from labapp.locks import BusyError
from labapp.profile import Profile
from labapp.storage import dataset_writer
from labapp.storage.layout import FrameFlag
from models.common.errors import InputError, LabError
from tests.acquisition.benches import (
    PLAN,
    call_after_frame,
    call_after_frames,
    call_on_frames,
    create_interrupted_dataset,
    find_flagged_frames,
    open_rig_bench,
)
from tests.acquisition.dataset_checks import find_torn_frames, find_wrong_frames, read_array
from tests.acquisition.kills import CAN_FORK, kill_and_resume

STAGES = ["checking images", "checking the synchronisation", "choosing the exposure", "acquiring"]
BEAM_BLOCKED = "beam blocked"


class PauseSignallingRun(Run):
    """Sets `halted` when a pause takes effect."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.halted = threading.Event()

    def wait_or_raise_if_cancelled(self):
        if self.status.paused:
            self.halted.set()
        super().wait_or_raise_if_cancelled()


def raise_no_space(*_):
    raise OSError(errno.ENOSPC, "disk full")


@pytest.fixture
def image_directory(tmp_path):
    (directory := tmp_path / "images").mkdir()
    for number, grey in enumerate(np.random.default_rng(0).integers(0, 255, (12, 4, 4), np.uint8)):
        Image.fromarray(grey).save(directory / f"{number}.png")
    return directory


@pytest.mark.parametrize("action", ["resume", "cancel"])
@pytest.mark.parametrize("stage", [*STAGES, BEAM_BLOCKED])
def test_run_pauses_then_resumes_or_cancels_in_every_stage(bench, path, stage, action):
    run, scene = PauseSignallingRun(bench, PLAN, path), bench.simulation.scene

    def get_stage(status):
        return BEAM_BLOCKED if status.pause_reason else status.stage

    def pause_at_stage(progress):
        if get_stage(progress) == stage and not run.halted.is_set():
            run.pause()
        if progress.preview and progress.preview.index == 5:
            scene.power = lambda _at: float(run.halted.is_set())

    with ThreadPoolExecutor(1) as worker:
        outcome = worker.submit(run.execute, pause_at_stage)
        try:
            assert run.halted.wait(120)
            paused_at = bench.clock.now()
            assert not wait([outcome], 0.02).done and bench.clock.now() == paused_at
            assert run.status.paused and get_stage(run.status) == stage
        finally:
            getattr(run, action)()
    assert outcome.result().complete == (action == "resume")
    assert path.exists() == (action == "resume" or stage not in STAGES[:3])
    assert not scene.panel.get_grey_levels(bench.clock.now() + 1).any()
    if path.exists():
        assert Run.resuming(bench, path).execute().complete and not find_wrong_frames(path)


def test_resume_starts_at_first_missing_frame(bench, path):
    create_interrupted_dataset(bench, path)
    before, indices = read_array(path, "frames")[:5], []
    run = Run.resuming(bench, path)
    assert run.estimate.frames == 7
    assert run.execute(call_on_frames(indices.append)).complete
    assert indices == list(range(5, 12)) and find_flagged_frames(path, FrameFlag.RESUMED) == [5]
    assert np.array_equal(read_array(path, "frames")[:5], before) and not find_wrong_frames(path)


def test_resume_leaves_complete_dataset_unchanged(bench, path):
    Run(bench, PLAN, path).execute()
    before = path.read_bytes(), path.stat().st_mtime_ns
    assert Run.resuming(bench, path).execute().complete
    assert (path.read_bytes(), path.stat().st_mtime_ns) == before


@pytest.mark.parametrize("change", ["edited", "added", "removed"])
def test_resume_rejects_changed_images(bench, path, image_directory, change):
    create_interrupted_dataset(bench, path, PLAN.updated(images=str(image_directory), count=None))
    before = path.read_bytes()
    if change == "removed":
        (image_directory / "9.png").unlink()
    else:
        shutil.copy(
            image_directory / "0.png",
            image_directory / ("9.png" if change == "edited" else "12.png"),
        )
    with pytest.raises(InputError, match="has changed since"):
        Run.resuming(bench, path).execute()
    assert path.read_bytes() == before


def test_resume_rejects_changed_profile(bench, path):
    create_interrupted_dataset(bench, path)
    profile = Profile(camera=bench.profile.camera.updated(gain_db=3))
    with Bench(profile, simulate=True) as other, pytest.raises(InputError, match="gain_db"):
        Run.resuming(other, path)


def test_resume_rejects_other_camera(rig, path):
    with open_rig_bench(rig) as bench:
        create_interrupted_dataset(bench, path)
    rig.tsi.serials = ["20002"]
    with open_rig_bench(rig) as bench, pytest.raises(InputError, match=r"another Camera.*20002"):
        Run.resuming(bench, path)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [("axis_px", (630, 960), "moved by 30"), ("power", lambda _at: 0.2, "blocked")],
)
def test_resume_rejects_changed_optics(bench, path, name, value, cause):
    create_interrupted_dataset(bench, path)
    before = path.read_bytes()
    setattr(bench.simulation.scene, name, value)
    with pytest.raises(LabError, match=f"not as it was.*{cause}"):
        Run.resuming(bench, path).execute()
    assert path.read_bytes() == before


def test_cancel_confirms_no_frame_after_failed_drift_check(rig, path):
    with open_rig_bench(rig) as bench:
        run = Run(bench, PLAN, path)
        events = {3: lambda: rig.inject_fault("slm_wrong_depth"), 7: run.cancel}
        assert not run.execute(call_after_frames(events)).complete
    assert not find_wrong_frames(path)


def test_run_stops_cleanly_when_disk_fills(rig, path, monkeypatch):
    with open_rig_bench(rig) as bench:
        create_interrupted_dataset(bench, path)
        with monkeypatch.context() as patch, pytest.raises(LabError, match=r"(?s)space.*--resume"):
            patch.setattr(os, "fsync", raise_no_space)
            Run.resuming(bench, path).execute()
        assert read_array(path, "done").sum() == 5 and not rig.display.pattern.any()
        assert Run.resuming(bench, path).execute().complete
    assert not find_wrong_frames(path) and not find_torn_frames(path)


def test_run_leaves_no_file_on_full_disk(bench, path, monkeypatch):
    monkeypatch.setattr(os, "fsync", raise_no_space)
    with pytest.raises(LabError, match="Free some space"):
        Run(bench, PLAN, path).execute()
    assert not list(path.parent.iterdir())


def test_writer_times_out_on_stalled_disk(bench, path, monkeypatch):
    create_interrupted_dataset(bench, path)
    released = threading.Event()
    monkeypatch.setattr(os, "fsync", lambda _file: released.wait())
    monkeypatch.setattr(dataset_writer, "WRITE_TIMEOUT_S", 0.05)
    try:
        with pytest.raises(LabError, match="has not responded"):
            Run.resuming(bench, path).execute()
        assert read_array(path, "done").sum() == 5
    finally:
        released.set()


def test_writer_syncs_frame_before_setting_done(bench, path, monkeypatch):
    create_interrupted_dataset(bench, path)
    synced, early = [read_array(path, "frames")], []

    def record_sync(_file):
        done, frames = read_array(path, "done"), read_array(path, "frames")
        early.append(not np.array_equal(frames[done], synced[-1][done]))
        synced.append(frames)

    monkeypatch.setattr(os, "fsync", record_sync)
    monkeypatch.setattr(dataset_writer, "SYNC_INTERVAL_S", 0.001)
    assert Run.resuming(bench, path).execute().complete
    assert len(early) > 1 and not any(early)


def test_bench_lock_rejects_second_owner(rig):
    with open_rig_bench(rig), pytest.raises(BusyError, match="bench 'bench' is in use"):
        open_rig_bench(rig)
    with open_rig_bench(rig) as bench:
        assert set(bench.identities) == {"slm", "camera"}


def test_file_lock_rejects_second_writer(bench, path):
    def start_second_run():
        with Bench(simulate=True) as other, pytest.raises(BusyError, match="in use"):
            Run(other, PLAN, path, overwrite=True).execute()

    assert Run(bench, PLAN, path).execute(call_after_frame(5, start_second_run)).complete
    assert not find_wrong_frames(path)


@pytest.mark.timeout(400)  # Without fork, each child process imports PyTorch.
def test_killed_runs_lose_no_stored_frame_and_resume(path):
    results = kill_and_resume(path, 24, 4 if CAN_FORK else 1, np.random.default_rng(1))
    assert results[0].file_existed, "with this seed, the first kill is mid-run"
