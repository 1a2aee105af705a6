"""A version 1 dataset of 4 frames: checked after frame 0, misaligned after 1, stopped after 2."""

import errno
import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from labapp import Dataset
from labapp.storage.layout import FrameFlag
from tests.acquisition.dataset_checks import find_torn_frames, find_wrong_frames, read_array


@pytest.fixture
def path(tmp_path):
    return Path(shutil.copy(Path(__file__).with_name("interrupted-dataset-1.h5"), tmp_path))


def test_version_1_resume_retakes_unconfirmed_frames(labapp, path):
    with Dataset(path) as dataset:
        assert dataset.done.tolist() == [True, True, True, False]
        assert dataset.confirmed.tolist() == [True, False, False, False]
        first_frame = dataset["frames"][0]
    assert labapp("acquire", "--resume", path).status == 0
    assert (
        read_array(path, "confirmed").all()
        and not find_wrong_frames(path)
        and not find_torn_frames(path)
    )
    assert np.array_equal(read_array(path, "frames")[0], first_frame)
    assert labapp("verify", path, "--json").summary["intact"]


@pytest.mark.parametrize(("done_count", "expected"), [(3, [2]), (4, [0, 1, 2, 3])])
def test_version_1_drift_check_after_resumption(path, done_count, expected):
    with h5py.File(path, "r+") as file:
        file["done"][:done_count], file["record/flags"][2] = True, FrameFlag.RESUMED
        file["drift/time"][0] += 100
    with Dataset(path) as dataset:
        assert np.flatnonzero(dataset.confirmed).tolist() == expected


def test_failed_upgrade_keeps_version_1_file(labapp, path, monkeypatch):
    def raise_disk_full(_descriptor):
        raise OSError(errno.ENOSPC, "disk full")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    assert "Free some space" in labapp("acquire", "--resume", path).err
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]
