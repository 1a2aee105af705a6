"""Frames that no drift check has confirmed, and their retakes."""

import shutil

import h5py
import numpy as np
import pytest

from labapp import Dataset, DeviceError, InputError, LabError, Run, TorchDataset
from labapp.storage.layout import FrameFlag
from labapp.storage.raw_file import RawFile
from tests.acquisition.benches import (
    PLAN,
    call_after_frame,
    call_after_frames,
    dim_laser,
    find_flagged_frames,
    shift_beam,
)
from tests.acquisition.dataset_checks import (
    find_torn_frames,
    find_wrong_frames,
    read_array,
    read_stored_frames,
)


def abort_with_shifted_beam(bench, path, count=6, error=DeviceError):
    """Confirm frames 0 and 1, shift the beam after frame 2, fail after frame 4, and realign."""

    def raise_error():
        raise error("injected")

    events = {1: lambda: dim_laser(bench, 0, 0.15), 2: lambda: shift_beam(bench), 4: raise_error}
    run = Run(bench, PLAN.updated(count=count), path)
    with pytest.raises(error, match="injected"):
        run.execute(call_after_frames(events))
    shift_beam(bench, 0)


@pytest.mark.parametrize(("count", "error"), [(6, DeviceError), (5, KeyboardInterrupt)])
def test_resume_retakes_unconfirmed_frames(labapp, bench, path, count, error):
    abort_with_shifted_beam(bench, path, count, error)
    summary = labapp("info", path, "--json").summary
    assert (summary["frames_done"], summary["frames_unconfirmed"]) == (5, 3)
    assert summary["state"] == "interrupted"
    with Dataset(path) as dataset, pytest.raises(InputError, match=r"3 are unconfirmed.*--resume"):
        dataset.require_complete()
    with pytest.warns(UserWarning, match="3 unconfirmed frames"):
        assert TorchDataset(path).indices.tolist() == [0, 1]
    before = read_array(path, "frames")

    assert labapp("acquire", "--resume", path, "--json").summary["complete"]
    assert (
        read_array(path, "confirmed").all()
        and not find_wrong_frames(path)
        and not find_torn_frames(path)
    )
    assert np.array_equal(read_array(path, "frames")[:2], before[:2])
    assert find_flagged_frames(path, FrameFlag.RETAKEN) == [2, 3, 4]


def test_failed_drift_check_keeps_frames_unconfirmed(labapp, bench, path):
    with pytest.raises(LabError, match="moved by 15 pixels"):
        Run(bench, PLAN, path).execute(call_after_frame(5, lambda: shift_beam(bench)))
    assert read_array(path, "done").all() and not read_array(path, "confirmed").any()
    assert labapp("info", path, "--json").summary["state"] == "interrupted"


def test_cancel_confirms_frames_so_far(bench, path):
    run = Run(bench, PLAN, path)
    outcome = run.execute(call_after_frame(2, run.cancel))
    assert (outcome.frames_done, outcome.frames_unconfirmed) == (3, 0)


def test_retake_survives_interruption_of_every_write(bench, path, monkeypatch):
    abort_with_shifted_beam(bench, path)
    write_at, snapshot, states = RawFile.write_at, path.with_name("snapshot.h5"), []

    def write_in_halves(file, offset, data):
        write_at(file, offset, data[: len(data) // 2])
        stored = read_stored_frames(path)
        states.append(set(range(5)) <= stored.keys() and not find_torn_frames(path))
        if len(data) > 1000 and not read_array(path, "done")[4]:
            shutil.copy(path, snapshot)
        write_at(file, offset, data)

    with monkeypatch.context() as patch:
        patch.setattr(RawFile, "write_at", write_in_halves)
        assert Run.resuming(bench, path).execute().complete
    assert len(states) > 60 and all(states)

    copy = shutil.copy(snapshot, path.with_name("copy.h5"))
    assert Run.resuming(bench, copy).execute().complete and 4 in find_flagged_frames(
        copy, FrameFlag.RETAKEN
    )

    retake = read_stored_frames(snapshot)[4]
    run = Run.resuming(bench, snapshot)
    run.execute(call_after_frame(2, run.cancel))  # reuses the journal
    assert read_array(snapshot, "done")[4] and read_stored_frames(snapshot)[4] == retake
    assert Run.resuming(bench, snapshot).execute().complete and not find_wrong_frames(snapshot)


def test_checksums_reject_damaged_frame_and_constant(dataset, path):
    with h5py.File(shutil.copy(dataset, path), "r+") as file:
        file["frames"][1, 0, 0] += 1
        file["kernel_phase"][0, 0] += 1
        file["added_by_user"] = np.arange(8)
    with Dataset(path) as damaged:
        assert [damaged.is_frame_intact(index) for index in range(3)] == [True, False, True]
        with pytest.raises(InputError, match="/kernel_phase"):
            damaged.require_intact_constants()
    with pytest.raises(InputError, match=r"Frame 1 of .* fails its checksum"):
        TorchDataset(path)[1]
