"""Small files of each kind, created once on the simulated bench."""

import shutil

import h5py
import pytest

import labapp
from models.lpr.fpm.illumination import Illumination

PLANS = {
    "defocus": labapp.Plan(count=3, frame_px=160),
    "cdp": labapp.Plan(mode="cdp", count=1, masks=2, frame_px=128),
    "fpm": labapp.Plan(mode="fpm", illumination=Illumination(layout="grid", size=5), frame_px=128),
}


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("Données µ")
    paths = {name: directory / f"{name}.h5" for name in (*PLANS, "result")}
    with labapp.Bench(simulate=True, calibration="none") as bench:
        for mode, plan in PLANS.items():
            labapp.Run(bench, plan, paths[mode]).execute()
    labapp.reconstruct(paths["defocus"], paths["result"])
    return paths


@pytest.fixture
def copy(files, tmp_path):
    """A copy of the defocused dataset that a test may modify."""
    return shutil.copy(files["defocus"], tmp_path / "copy.h5")


@pytest.fixture
def interrupted(copy):
    with h5py.File(copy, "r+") as file:
        file["done"][1] = False
    return copy
