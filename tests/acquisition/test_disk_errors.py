"""Failing writes, and Windows' byte-range locks and valid data length, injected as documented."""

import errno
import os
from pathlib import Path

import h5py
import pytest

from labapp import LabError, Run
from labapp.storage import hdf5_writer, layout
from tests.acquisition.benches import (
    FPM_PLAN,
    PLAN,
    call_after_frame,
    create_interrupted_dataset,
    shift_beam,
)
from tests.acquisition.dataset_checks import find_torn_frames, find_wrong_frames, read_array


def fail_writes(monkeypatch, path, code):
    """Make `os.write` to `path` fail with the errno `code`; returns the list of failed calls."""
    write, failures = os.write, []

    def write_or_fail(descriptor, data):
        if path.exists() and os.path.samestat(os.fstat(descriptor), path.stat()):
            failures.append(len(data))
            raise OSError(code, os.strerror(code))
        return write(descriptor, data)

    monkeypatch.setattr(os, "write", write_or_fail)
    return failures


def test_byte_range_lock_does_not_stop_run_or_retakes(bench, path, monkeypatch):
    """The C runtime reports ERROR_LOCK_VIOLATION as EACCES, for as long as the reader is open."""
    failures = fail_writes(monkeypatch, path, errno.EACCES)
    with pytest.raises(LabError, match="moved by 15 pixels"):
        Run(bench, PLAN, path).execute(call_after_frame(5, lambda: shift_beam(bench)))
    shift_beam(bench, 0)
    with h5py.File(path):
        assert Run.resuming(bench, path).execute().complete
    assert failures and not find_wrong_frames(path) and not find_torn_frames(path)


def test_write_failure_keeps_earlier_frames(labapp, bench, path, monkeypatch):
    create_interrupted_dataset(bench, path)
    with monkeypatch.context() as patch:
        fail_writes(patch, path, errno.EIO)
        result = labapp("acquire", "--resume", path)
    assert result.status == 1 and result.err.count("Error:") == 1
    assert "Check the disk" in result.err and "--resume" in result.err
    assert read_array(path, "confirmed").sum() == 5 and not find_torn_frames(path)


def test_creation_failure_keeps_old_file(labapp, monkeypatch):
    def raise_too_large(*_):
        raise OSError(errno.EFBIG, "File too large")

    Path("run.h5").write_text("old")
    monkeypatch.setattr(os, "posix_fallocate", raise_too_large, raising=False)
    options = "--count", 2, "--frame-px", 128, "--out", "run.h5", "--overwrite"
    result = labapp("acquire", "--simulate", *options)
    assert result.status == 1 and "allows larger files" in result.err
    assert [file.read_text() for file in Path().iterdir()] == ["old"]


@pytest.mark.parametrize(
    "plan",
    [PLAN.updated(frame_px=256), PLAN.updated(mode="cdp", count=3), FPM_PLAN],
    ids=lambda plan: plan.mode,
)
def test_no_write_lies_far_beyond_valid_data_length(bench, path, monkeypatch, plan):
    """NTFS zero-fills from the end of the last write up to a later one, while the writer waits."""
    valid_length, gaps = 0, []
    write_hdf5, write = hdf5_writer._GuardedFile.write, os.write

    def track_write(descriptor, data):
        nonlocal valid_length
        offset = os.lseek(descriptor, 0, os.SEEK_CUR)
        gaps.append(offset - valid_length)
        valid_length = max(valid_length, offset + memoryview(data).nbytes)

    def write_hdf5_tracked(file, data):
        track_write(file.fileno(), data)
        return write_hdf5(file, data)

    def write_tracked(descriptor, data):
        if path.exists() and os.path.samestat(os.fstat(descriptor), path.stat()):
            track_write(descriptor, data)
        return write(descriptor, data)

    monkeypatch.delattr(os, "posix_fallocate", raising=False)
    monkeypatch.setattr(layout, "_ZERO_FILL_BYTES", 100_000)
    monkeypatch.setattr(hdf5_writer._GuardedFile, "write", write_hdf5_tracked)
    monkeypatch.setattr(os, "write", write_tracked)
    assert Run(bench, plan, path).execute().complete
    assert max(gaps) < 16_000, "more than HDF5's own structures was skipped"
    assert valid_length == path.stat().st_size
