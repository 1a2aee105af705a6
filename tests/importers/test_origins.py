"""Stacks that PtyLab or labapp itself wrote."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import resample

from labapp import Bench, Dataset, InputError, Plan, Run
from labapp.importers.acquired import find_damaged_frames, read_fpm_dataset
from labapp.importers.reader import read_stack
from models.lpr.fpm.frames import compute_bright_amplitude
from tests.importers.samples import OPTICS

PTYLAB_SAMPLE = Path(__file__).with_name("ptylab-sample.hdf5")
"""From PtyLab's own forward model; see write_ptylab_sample.py."""


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    directory = tmp_path_factory.mktemp("datasets")
    plans = {
        "defocus": Plan(count=1, frame_px=128),
        "cdp": Plan(mode="cdp", count=1, masks=2, frame_px=128),
        "fpm": Plan(mode="fpm", illumination={"layout": "grid", "size": 3}, frame_px=128),
    }
    for mode, plan in plans.items():
        with Bench(simulate=True, calibration="none") as bench:
            Run(bench, plan, directory / f"{mode}.h5").execute()
    return {mode: directory / f"{mode}.h5" for mode in plans}


def test_ptylab_import_recovers_phase_with_its_sign(labapp):
    assert labapp("reconstruct", PTYLAB_SAMPLE, "--method", "ap", "--out", "result.h5").status == 0
    with h5py.File("result.h5") as result, h5py.File(PTYLAB_SAMPLE) as sample:
        phase, expected = result["phase"][0], sample["true_phase"][:]
    phase = np.angle(np.exp(1j * phase) / np.exp(1j * phase).mean())
    expected = resample(resample(expected, len(phase)), len(phase), axis=1)
    assert np.corrcoef(phase.ravel(), expected.ravel())[0, 1] > 0.9


def test_ptylab_import_corrects_sign_of_export_without_version(tmp_path):
    with h5py.File(shutil.copy(PTYLAB_SAMPLE, tmp_path / "old.hdf5"), "r+") as file:
        file.attrs["simulated"] = False
        file["encoder"][:] = -file["encoder"][:]
    old, sample = read_stack(tmp_path / "old.hdf5"), read_stack(PTYLAB_SAMPLE)
    assert_array_equal(old.geometry.led_na, sample.geometry.led_na)
    assert not old.simulated and not sample.simulated


@pytest.mark.parametrize("name", ["fpm.npz", "fpm.mat", "fpm.hdf5"])
def test_fpm_export_keeps_simulated_and_geometry(labapp, datasets, name):
    labapp("export", datasets["fpm"], "--out", name)
    with Dataset(datasets["fpm"]) as dataset:
        expected, stack = read_fpm_dataset(dataset), read_stack(Path(name))
    for field, value in vars(expected.geometry).items():
        if value is None:
            assert getattr(stack.geometry, field) is None
        else:
            assert_allclose(getattr(stack.geometry, field), value, rtol=1e-5, err_msg=field)
    assert_allclose(compute_bright_amplitude(stack), compute_bright_amplitude(expected), rtol=1e-5)
    assert stack.simulated
    assert name == "fpm.hdf5" or stack.saturation_counts == expected.saturation_counts


def test_tiff_export_keeps_simulated(labapp, datasets):
    labapp("export", datasets["fpm"], "--out", "fpm.tif")
    labapp("export", datasets["fpm"], "--out", "leds.csv")
    assert read_stack(Path("fpm.tif"), OPTICS).simulated


@pytest.mark.parametrize("suffix", ["npz", "mat", "tif"])
@pytest.mark.parametrize("mode", ["defocus", "cdp"])
def test_reconstruct_rejects_export_of_slm_dataset(labapp, datasets, mode, suffix):
    labapp("export", datasets[mode], "--out", f"export.{suffix}")
    outcome = labapp("reconstruct", f"export.{suffix}")
    assert outcome.status == 2 and "Reconstruct the dataset" in outcome.err


@pytest.mark.parametrize("name", ["result.npz", "result.tif"])
def test_reconstruct_rejects_export_of_result(labapp, name):
    labapp("export", PTYLAB_SAMPLE.parents[1] / "formats/result-1.h5", "--out", name)
    assert "holds a result, not frames" in labapp("reconstruct", name).err


def test_fpm_dataset_excludes_frame_that_fails_its_checksum(tmp_path, datasets):
    path = shutil.copy(datasets["fpm"], tmp_path / "damaged.h5")
    with h5py.File(path, "r+") as file:
        file["record/exposure_s"][4] = 0
        frames, led_na = (np.delete(file[name][:], 4, axis=0) for name in ("frames", "led_na"))
    with Dataset(path) as dataset:
        assert find_damaged_frames(dataset) == [4]
        stack = read_fpm_dataset(dataset)
    assert_array_equal(stack.frames[0], frames)
    assert_array_equal(stack.geometry.led_na, led_na)


def test_fpm_dataset_rejects_damaged_geometry(tmp_path, datasets):
    path = shutil.copy(datasets["fpm"], tmp_path / "damaged.h5")
    with h5py.File(path, "r+") as file:
        file["led_na"][1, 0] += 0.01
    with Dataset(path) as dataset, pytest.raises(InputError, match="/led_na"):
        read_fpm_dataset(dataset)
