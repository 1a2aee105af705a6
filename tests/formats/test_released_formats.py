"""Released versions wrote the files here, on the simulated bench. Never regenerate them."""

import shutil
from pathlib import Path

import h5py
import pytest

from labapp import Bench, Dataset

DIRECTORY = Path(__file__).parent


@pytest.mark.parametrize("path", sorted(DIRECTORY.glob("dataset-*.h5")), ids=lambda path: path.name)
def test_released_dataset_verifies_and_reconstructs(labapp, path):
    assert labapp("verify", path, "--json").summary["intact"]
    assert labapp("reconstruct", path, "--json").summary["psnr_db"] > 25
    with Dataset(path) as dataset:
        assert dataset.done.tolist() == [True]
        assert dataset.header.plan.frame_px == 128 and dataset.header.calibration.settle_s > 0


@pytest.mark.parametrize("path", sorted(DIRECTORY.glob("result-*.h5")), ids=lambda path: path.name)
def test_released_result_supports_info_and_export(labapp, path):
    assert labapp("info", path, "--json").summary["shape"] == [1, 128, 128]
    assert labapp("export", path, "--out", "result.npz", "--json").summary["objects"] == 1


@pytest.mark.parametrize(
    "path", sorted(DIRECTORY.glob("calibration-*.h5")), ids=lambda path: path.name
)
def test_released_calibration_is_applied(path):
    with Bench(simulate=True, calibration=path) as bench:
        assert bench.profile.slm.settle_s == bench.calibration.settle_s < bench.nominal.slm.settle_s


@pytest.mark.parametrize("kind", ["dataset", "calibration"])
def test_later_format_version_requires_update(labapp, kind):
    with h5py.File(shutil.copy(DIRECTORY / f"{kind}-1.h5", "later.h5"), "r+") as file:
        file.attrs["format_version"] = 99
    outcome = labapp("info", "later.h5")
    assert outcome.status == 2 and "update labapp" in outcome.err
