"""Kill an acquisition and its resumptions at random moments, and check what each kill leaves."""

import multiprocessing
import os
import time
from typing import NamedTuple

import numpy as np
import torch

from labapp import Bench, Dataset, LabError, Plan, Run
from tests.acquisition.benches import call_on_frames, dim_laser, shift_beam
from tests.acquisition.dataset_checks import (
    find_torn_frames,
    find_wrong_frames,
    read_array,
    read_stored_frames,
)

FRAME_PERIOD_S = 1 / 40
"""The camera's top rate."""
SYNC_DELAY_S = 0.005
"""Added to each fsync, as on a hard disk, so that kills fall between the steps of a retake."""
JITTER_FRAMES = 4
TIMEOUT_S = 300
"""For one child process, including its import of PyTorch where it cannot be forked."""

# Child processes are forked from a server that has loaded PyTorch already.
CAN_FORK = "forkserver" in multiprocessing.get_all_start_methods()
_PROCESSES = multiprocessing.get_context("forkserver" if CAN_FORK else "spawn")
_PROCESSES.set_forkserver_preload([__name__])


class KillResult(NamedTuple):
    file_existed: bool
    during_retakes: bool
    frame_in_journal: bool
    beam_shifted: bool
    unsaved_frame_count: int
    """Captured by the camera, but not on the disk yet."""
    unsaved_s: float
    """From the first of those to the kill."""


def kill_and_resume(path, frame_count, kill_count, rng):
    """Kill up to `kill_count` runs on one file, then finish it. Returns a result for each kill."""
    plan, results = Plan(count=frame_count, frame_px=128), []
    stored, confirmed = {}, np.zeros(frame_count, bool)
    while len(results) < kill_count and not confirmed.all():
        missing = np.flatnonzero(~confirmed)
        flicker_index, shift_index = rng.choice(missing, 2)
        shift_index = shift_index if rng.random() < 0.7 else None
        # The first kill usually leaves frames to retake.
        minimum = -JITTER_FRAMES if results or rng.random() < 0.2 else len(missing) // 2
        kill_after = rng.integers(minimum, len(missing))
        captured_at, killed_at = _kill_run(path, plan, flicker_index, shift_index, kill_after, rng)
        captured = np.flatnonzero(captured_at)
        assert path.exists() or not len(captured), "frames were captured, but there is no file"
        if not path.exists():
            results.append(KillResult(False, False, False, False, 0, 0))
            continue
        previous, stored = stored, _check_file(path, stored, confirmed)
        confirmed, unsaved = read_array(path, "confirmed"), np.setdiff1d(captured, list(stored))
        results.append(
            KillResult(
                file_existed=True,
                during_retakes=bool(len(captured)) and captured[-1] in previous,
                frame_in_journal=len(stored) > read_array(path, "done").sum(),
                beam_shifted=shift_index is not None and shift_index in captured,
                unsaved_frame_count=len(unsaved),
                unsaved_s=killed_at - captured_at[unsaved].min(initial=killed_at),
            )
        )
    with Bench(simulate=True, calibration="none") as bench:
        assert _create_run(bench, plan, path).execute().complete
    assert len(_check_file(path, stored, confirmed)) == frame_count
    assert read_array(path, "confirmed").all()
    return results


def _check_file(path, previous_frames, previously_confirmed):
    """Assert that the file is consistent and has lost no frame; return its stored frames."""
    frames, confirmed = read_stored_frames(path), read_array(path, "confirmed")
    assert not find_torn_frames(path), "a frame marked done is torn"
    assert not find_wrong_frames(path), "a confirmed frame does not match its pattern"
    assert (read_array(path, "done") >= confirmed).all() and (
        confirmed >= previously_confirmed
    ).all()
    for index, previous in previous_frames.items():
        assert index in frames, f"frame {index} was lost"
        is_retake = frames[index].is_retake and not previously_confirmed[index]
        assert frames[index] == previous or is_retake, f"frame {index} was changed"
    with Dataset(path) as dataset:
        assert dataset.is_complete == confirmed.all()
    return frames


def _kill_run(path, plan, flicker_index, shift_index, kill_after, rng):
    """Kill a run after `kill_after` frames. Returns each frame's time, or 0, and the kill's."""
    shared = _PROCESSES.RawArray("d", plan.count + 2)
    times = np.frombuffer(shared)  # the frames', then the run's start and end
    arguments = path, plan, flicker_index, shift_index, shared
    child = _PROCESSES.Process(target=_acquire_frames, args=arguments, daemon=True)
    child.start()
    deadline = time.monotonic() + TIMEOUT_S
    try:
        while not times[-1] and not (times[-2] and np.count_nonzero(times[:-2]) >= kill_after):
            assert child.is_alive(), "the run failed before it was killed"
            assert time.monotonic() < deadline, f"the run timed out; frame times: {times}"
            time.sleep(0.005)
        time.sleep(rng.uniform(0, JITTER_FRAMES * FRAME_PERIOD_S * (1 if kill_after > 0 else 3)))
    finally:
        child.kill()
        killed_at = time.time()
        child.join(TIMEOUT_S)
    return times[:-2], killed_at


def _acquire_frames(path, plan, flicker_index, shift_index, times):
    def on_frame(index):
        times[index] = time.time()
        if index == flicker_index:  # causes a drift check
            dim_laser(bench, 0, 0.15)
        if index == shift_index:
            shift_beam(bench)
        time.sleep(FRAME_PERIOD_S)

    torch.set_num_threads(1)
    sync = os.fsync
    os.fsync = lambda descriptor: (time.sleep(SYNC_DELAY_S), sync(descriptor))
    with Bench(simulate=True, calibration="none") as bench:
        run = _create_run(bench, plan, path)
        times[-2] = time.time()
        try:
            run.execute(call_on_frames(on_frame))
        except LabError as error:
            if "the reference" not in str(error):
                raise
    times[-1] = time.time()
    multiprocessing.parent_process().join()  # Waits to be killed, but never outlives the test.


def _create_run(bench, plan, path):
    return Run.resuming(bench, path) if path.exists() else Run(bench, plan, path)
