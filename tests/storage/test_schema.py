"""Datasets are validated against the schema, and files follow the profile's geometry."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from labapp import Dataset, InputError
from labapp.storage import calibrations
from labapp.storage.atomic_write import OutputFile

FORMATS = Path(__file__).parents[1] / "formats"


@pytest.mark.parametrize(
    ("name", "replacement"),
    [
        ("frames", np.zeros((2, 128, 128), "u2")),
        ("frames", np.zeros((1, 128, 128), "f4")),
        ("patterns", np.zeros((1, 64, 64), "u1")),
        ("dark", np.zeros((1, 128, 64), "f4")),
        ("dark_exposure_s", np.ones(5)),
        ("reference", np.zeros((64, 64), "f4")),
        ("drift/power", np.ones(2)),
        ("drift/shift_px", np.ones(1)),
        ("record/flags", None),
        ("confirmed", None),
        ("journal/frames", np.zeros((1, 128, 64), "u2")),
    ],
)
def test_dataset_rejects_array_that_violates_schema(tmp_path, name, replacement):
    path = shutil.copy(FORMATS / "dataset-2.h5", tmp_path)
    with h5py.File(path, "r+") as file:
        del file[name]
        if replacement is not None:
            file[name] = replacement
    with pytest.raises(InputError, match=f"damaged.*/{name} "):
        Dataset(path)


def test_dataset_and_exports_follow_object_size(labapp):
    Path("bench.toml").write_text("[slm]\nobject_px = 64")
    plan = "--count", 1, "--frame-px", 128, "--profile", "bench.toml"
    assert labapp("acquire", "--simulate", *plan, "--out", "run.h5").status == 0
    assert labapp("export", "run.h5", "--out", "out.npz").status == 0
    with np.load("out.npz") as arrays:
        assert arrays["object_phase"].shape == arrays["patterns"].shape == (1, 64, 64)
    outcome = labapp("export", "run.h5", "--out", "out.h5")
    assert outcome.status == 2 and "128x128 pixels only" in outcome.err
    assert "object_px = 64" in outcome.err and not Path("out.h5").exists()


def test_calibration_arrays_follow_object_size(tmp_path):
    calibration = calibrations.read_calibration(FORMATS / "calibration-2.h5")
    calibration = calibration.updated(conditions=calibration.conditions.updated(object_px=64))
    calibrations.write_calibration(OutputFile(tmp_path / "out.h5"), calibration)
    with h5py.File(tmp_path / "out.h5") as file:
        assert file["beam"].shape == file["wavefront"].shape == (64, 64)
