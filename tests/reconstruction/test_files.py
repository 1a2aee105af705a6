"""`labapp --simulate`, `reconstruct` and `evaluate`."""

import csv
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from skimage import data

from models.common.metrics import compute_psnr_db
from tests.export.checksums import update_checksums


def test_self_test_passes_and_reports_simulation(labapp, monkeypatch):
    monkeypatch.setattr("labapp.diagnostics.self_test.FRAME_COUNT", 12)
    outcome = labapp("--simulate", "--headless", "--json")
    assert (
        outcome.status == 0 and outcome.summary["simulated"] and outcome.summary["psnr_db"] > 27.5
    )


def test_self_test_fails_on_low_quality(labapp, monkeypatch):
    monkeypatch.setattr("labapp.diagnostics.self_test.FRAME_COUNT", 4)
    monkeypatch.setenv("CI", "true")
    monkeypatch.setattr("drivers.simulated.scene.grey_to_phase", lambda grey: -grey / 40.6)
    assert labapp("--simulate").status == 1


def test_result_holds_phase_method_and_misfit(labapp, dataset):
    summary = labapp("reconstruct", dataset, "--out", "r.h5", "--refine", "--json").summary
    with h5py.File("r.h5") as result, h5py.File(dataset) as source:
        assert result["phase"].shape == result["amplitude"].shape == (8, 128, 128)
        assert result["phase"].dtype == np.float32 and result["misfit"][:].max() < 0.1
        assert (result.attrs["format_version"], result.attrs["method"]) == (1, "sisprnet+refine")
        assert result.attrs["simulated"]
        scores = list(map(compute_psnr_db, result["phase"], source["object_phase"]))
    assert summary["psnr_db"] == pytest.approx(np.mean(scores)) and summary["psnr_db"] > 36
    assert labapp("info", "r.h5", "--json").summary["shape"] == [8, 128, 128]


def test_reconstruct_skips_and_reports_unusable_frames(labapp, dataset):
    with h5py.File(shutil.copy(dataset, "d.h5"), "r+") as file:
        file["done"][1], file["frames"][2] = False, 2
    update_checksums("d.h5")
    summary = labapp("reconstruct", "d.h5", "--out", "r.h5", "--json").summary
    assert summary["objects"] == 6 and "too dark" in summary["refused"]["2"]
    with h5py.File("r.h5") as result:
        assert result["object_index"][:3].tolist() == [0, 2, 3]
        assert np.isnan(result["phase"][1]).all()


def test_lpr_beats_ap_on_coded_dataset(labapp):
    labapp("acquire", "--simulate", "--mode", "cdp", "--count", 1, "--out", "d.h5")
    rows = labapp("evaluate", "d.h5", "--method", "lpr,ap", "--json").summary["methods"]
    assert rows["lpr"]["psnr_db"] > max(36, rows["ap"]["psnr_db"] + 3)
    assert rows["lpr"]["global_phase_removed"]
    assert "--method lpr" in labapp("reconstruct", "d.h5", "--method", "sisprnet").err


def test_reconstruct_uses_geometry_of_fpm_dataset(labapp):
    grid = "--led-layout", "grid", "--led-size", 5, "--frame-px", 128
    assert labapp("acquire", "--simulate", "--mode", "fpm", *grid, "--out", "d.h5").status == 0
    assert labapp("verify", "d.h5").status == 0
    summary = labapp("reconstruct", "d.h5", "--denoiser", "tv", "--out", "r.h5", "--json").summary
    assert summary["simulated"] and not summary["not_fitting"]
    with h5py.File("r.h5") as result:
        assert result["phase"].shape[1] > 128 and result["pupil"].dtype.kind == "c"


def test_reconstruct_treats_npz_with_masks_as_cdp(labapp):
    truth, rng = data.camera()[::8, ::8] / 255, np.random.default_rng(0)
    masks = 1j ** rng.integers(4, size=(5, 64, 64))
    frames = np.abs(np.fft.fftshift(np.fft.fft2(truth * masks, norm="ortho"), (1, 2))) ** 2
    np.savez("coded.npz", frames=frames, masks=masks)
    assert (
        labapp("reconstruct", "coded.npz", "--method", "lpr", "--real", "--out", "r.h5").status == 0
    )
    with h5py.File("r.h5") as result:
        assert compute_psnr_db(result["amplitude"][0], truth, peak=1) > 40


def test_evaluate_writes_table_csv_and_figure(labapp):
    options = "--images", "fashion-mnist:sample", "--count", 4
    table = labapp("evaluate", *options, "--csv", "t.csv", "--figure", "t.png").out.splitlines()
    assert [line.split()[0] for line in table] == ["method", "sisprnet", "sisprnet+refine"]
    with Path("t.csv").open() as file:
        plain, refined = csv.DictReader(file)
    assert float(refined["psnr_db"]) > float(plain["psnr_db"]) + 5
    assert float(refined["ssim"]) > float(plain["ssim"]) and plain["simulated"] == "True"
    assert float(refined["mae_rad"]) < float(plain["mae_rad"])
    assert Path("t.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.h5"], "absent.h5"),
        (["d.h5", "--out", "existing.h5"], "exists already"),
        (["d.h5", "--out", "d.h5", "--overwrite"], "also the input"),
        (["d.h5", "--method", "magic"], "sisprnet"),
        (["d.h5", "--method", "lpr", "--refine"], "--refine applies to sisprnet"),
        (["d.h5", "--real"], "--real"),
        (["d.h5", "--weights", "existing.h5"], "neither a safetensors"),
        (["d.h5", "--calibration", "d.h5"], "not a labapp calibration"),
        (["d.h5", "--na", 0.1], "its own geometry"),
    ],
)
def test_bad_input_gives_one_message_and_changes_no_file(labapp, dataset, arguments, cause):
    shutil.copy(dataset, "d.h5")
    Path("existing.h5").write_text("mine")
    outcome = labapp("reconstruct", *arguments)
    assert outcome.status == 2 and cause in outcome.err and len(outcome.err.splitlines()) == 1
    assert (
        Path("existing.h5").read_text() == "mine"
        and Path("d.h5").read_bytes() == dataset.read_bytes()
    )
    assert len(list(Path().iterdir())) == 2
