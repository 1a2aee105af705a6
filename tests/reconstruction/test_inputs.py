"""Bit depths, calibrations, defective frames, options and outputs of reconstruct and evaluate."""

import json
import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

from labapp import (
    Bench,
    CalibrationRun,
    InputError,
    LabError,
    Plan,
    Profile,
    Run,
    reconstruct,
    reconstructor,
)
from models.sisprnet.weights import SHIPPED_WEIGHTS

FEW_IMAGES = "--images", "fashion-mnist:sample", "--count", 1, "--method", "sisprnet"


def acquire_with_full_scale(path, full_scale, **plan):
    with Bench(simulate=True, calibration="none") as bench:
        bench.simulation.camera.full_scale = full_scale
        Run(bench, Plan(**{"count": 8, "frame_px": 300, "exposure_ms": 4} | plan), path).execute()
    return path


def write_calibration(path, full_scale=4095, **bench_options):
    with Bench(simulate=True, calibration="none", **bench_options) as bench:
        bench.simulation.camera.full_scale = full_scale
        CalibrationRun(bench, path, steps=["settling"], remember=False).execute()
    return path


def compute_psnr_db(phase, truth):
    return 20 * np.log10(2 * np.pi / np.sqrt(np.mean((phase - truth) ** 2)))


def read_first_pair(path):
    with h5py.File(path) as file:
        return file["frames"][0], file["object_phase"][0]


@pytest.fixture(scope="module")
def clipped_datasets(tmp_path_factory):
    directory = tmp_path_factory.mktemp("bit-depths")
    scales = 255, 1023, 4095, 65535
    return {scale: acquire_with_full_scale(directory / f"{scale}.h5", scale) for scale in scales}


@pytest.mark.parametrize("full_scale", [255, 1023, 65535])
def test_refinement_takes_full_scale_from_dataset(clipped_datasets, full_scale):
    assert read_first_pair(clipped_datasets[full_scale])[0].max() == full_scale
    expected, actual = (reconstruct(clipped_datasets[s], refine=True) for s in (4095, full_scale))
    assert actual["not_fitting"] == 0
    assert actual["psnr_db"] > expected["psnr_db"] - (4 if full_scale == 255 else 1)


def test_lpr_takes_full_scale_from_dataset(tmp_path):
    paths = (acquire_with_full_scale(tmp_path / f"{s}.h5", s, count=1) for s in (4095, 65535))
    expected, actual = (reconstruct(path, method="lpr", denoiser="tv") for path in paths)
    assert actual["psnr_db"] > expected["psnr_db"] - 1 and actual["not_fitting"] == 0


def test_sisprnet_export_keeps_full_scale(labapp, clipped_datasets):
    labapp("export", clipped_datasets[65535], "--out", "out.h5")
    actual = reconstruct("out.h5", method="sisprnet")["psnr_db"]
    assert actual == pytest.approx(reconstruct(clipped_datasets[65535])["psnr_db"], abs=0.01)


def test_reconstructor_takes_full_scale_from_argument_or_calibration(clipped_datasets, tmp_path):
    frame, truth = read_first_pair(clipped_datasets[65535])
    crop = frame[86:214, 86:214]
    with pytest.raises(InputError, match="full_scale"):
        reconstructor()(crop)
    calibration = str(write_calibration(tmp_path / "calibration.h5", 65535))
    for solve in reconstructor(full_scale=65535), reconstructor(calibration=calibration):
        assert compute_psnr_db(solve(crop).phase, truth) > 25


@pytest.mark.parametrize("full_scale", [255, 1023])
def test_reconstructor_detects_clipping_of_bare_frame(dataset, full_scale):
    frame = np.minimum(read_first_pair(dataset)[0].astype(int) * 30, full_scale)
    with pytest.raises(InputError, match="saturated"):
        reconstructor()(frame)


@pytest.mark.parametrize(
    "bench_options",
    [{"flaws": 1}, {"profile": Profile(optics={"wavelength_nm": 532})}],
    ids=["device", "optics"],
)
def test_commands_reject_calibration_of_other_bench(labapp, dataset, bench_options):
    write_calibration("other.h5", **bench_options)
    labapp("export", dataset, "--out", "authors.h5")
    for command in (
        ["reconstruct", dataset],
        ["reconstruct", "authors.h5"],
        ["evaluate", dataset],
        ["train", "--dataset", dataset, "--out", "w.safetensors", "--steps", 1],
    ):
        outcome = labapp(*command, "--calibration", "other.h5")
        assert outcome.status == 2 and "another bench" in outcome.err


def test_reconstruct_rejects_simulated_calibration_for_real_frames(labapp, dataset):
    with h5py.File(shutil.copy(dataset, "real.h5"), "r+") as file:
        devices = json.loads(file.attrs["devices"])
        real = {kind: device | {"simulated": False} for kind, device in devices.items()}
        file.attrs.update(devices=json.dumps(real), simulated=False)
    outcome = labapp("reconstruct", "real.h5", "--calibration", write_calibration("c.h5"))
    assert outcome.status == 2 and "another bench" in outcome.err


def test_reconstruct_rejects_other_calibration_and_seed_for_fpm(labapp):
    grid = "--led-layout", "grid", "--led-size", 3, "--frame-px", 128
    labapp("acquire", "--simulate", "--mode", "fpm", *grid, "--out", "fpm.h5")
    other = write_calibration("other.h5", flaws=1)
    assert "another bench" in labapp("reconstruct", "fpm.h5", "--calibration", other).err
    assert "only to CDI" in labapp("reconstruct", "fpm.h5", "--seed", 1).err


def test_result_records_calibration_pixel_size_and_wavelength(labapp, dataset):
    labapp("reconstruct", dataset, "--calibration", write_calibration("c.h5"), "--out", "r.h5")
    result, calibration = (labapp("info", name, "--json").summary for name in ("r.h5", "c.h5"))
    assert result["calibration"]["created"] == calibration["created"]
    assert (result["pixel_size_m"], result["wavelength_m"]) == pytest.approx((8e-6, 632.8e-9))


@pytest.mark.parametrize(("array", "cause"), [("object_phase", "checksum"), ("confirmed", "drift")])
def test_commands_leave_out_and_report_defective_frame(labapp, dataset, array, cause):
    with h5py.File(shutil.copy(dataset, "d.h5"), "r+") as file:
        file[array][2] = 0
    done = labapp("reconstruct", "d.h5", "--out", "r.h5", "--json")
    assert done.summary["objects"] == 7 and cause in done.summary["refused"]["2"]
    with h5py.File("r.h5") as result:
        assert np.isnan(result["phase"][2]).all() and not result["fits"][2]
    scored = labapp("evaluate", "d.h5", "--method", "sisprnet", "--json")
    assert scored.summary["methods"]["sisprnet"]["objects"] == 7
    recipe = "--steps", 1, "--batch", 64
    trained = labapp("train", "--dataset", "d.h5", "--out", "w.safetensors", *recipe, "--json")
    assert list(trained.summary["refused"]) == ["2"]
    assert all(cause in outcome.err for outcome in (done, scored, trained))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["reconstruct", "DATASET", "--denoiser", "ffdnet"], "--denoiser"),
        (["reconstruct", "DATASET", "--method", "hio", "--denoiser", "tv"], "--denoiser"),
        (["reconstruct", "DATASET", "--seed", 0], "--seed"),
        (["reconstruct", "DATASET", "--method", "lpr", "--seed", 1], "--seed"),
        (["reconstruct", "DATASET", "--method", "ap", "--real"], "--real"),
        (["evaluate", "--calibration", "DATASET"], "needs INPUT"),
        (["evaluate", "DATASET", "--images", "fashion-mnist:test"], "--images"),
        (["evaluate", "DATASET", "--method", "lpr", "--weights", "general"], "--weights"),
        (["evaluate", "DATASET", "--csv", "t.csv", "--figure", "f.xyz"], "suffix"),
        (["evaluate", "DATASET", "--csv", "t.png", "--figure", "./t.png"], "both name"),
    ],
)
def test_commands_reject_ineffective_option(labapp, dataset, arguments, cause):
    outcome = labapp(*(dataset if item == "DATASET" else item for item in arguments))
    assert outcome.status == 2 and cause in outcome.err
    assert not outcome.out and not list(Path().iterdir())


def test_reconstruct_reports_progress_to_watch(clipped_datasets):
    def cancel_job(progress):
        raise RuntimeError(f"preview of {progress.preview().phase.shape}")

    with pytest.raises(RuntimeError, match=r"preview of \(128, 128\)"):
        reconstruct(clipped_datasets[4095], method="ap", watch=cancel_job)
    events = []
    reconstruct(clipped_datasets[4095], watch=events.append)
    assert (events[-1].done, events[-1].total) == (8, 8)


@pytest.mark.parametrize(
    "arguments",
    [
        ["reconstruct", "DATASET", "--calibration", "input.png", "--out"],
        ["reconstruct", "DATASET", "--weights", "input.png", "--out"],
        ["reconstruct", "stack.npy", "--profile", "input.png", "--out"],
        ["reconstruct", "stack.npy", "--leds", "input.png", "--out"],
        ["reconstruct", "stack.npy", "--support", "input.png", "--out"],
        ["reconstruct", ".", "--out"],
        ["evaluate", "DATASET", "--calibration", "input.png", "--csv"],
        ["evaluate", "--method", "lpr", "--denoiser", "input.png", "--figure"],
        ["evaluate", "--images", ".", "--figure"],
    ],
)
def test_overwrite_never_replaces_input(labapp, dataset, arguments):
    Image.new("L", (8, 8)).save("input.png")
    expected = Path("input.png").read_bytes()
    resolved = (dataset if item == "DATASET" else item for item in arguments)
    outcome = labapp(*resolved, "input.png", "--overwrite")
    assert outcome.status == 2 and "also the input" in outcome.err
    assert Path("input.png").read_bytes() == expected


def test_reconstruct_keeps_result_when_output_appears(dataset, tmp_path):
    out = tmp_path / "result.h5"
    with pytest.raises(LabError, match="is kept as") as raised:
        reconstruct(str(dataset), str(out), watch=lambda *_: out.write_text("mine"))
    assert out.read_text() == "mine"
    with h5py.File(raised.value.kept_path) as result:
        assert len(result["phase"]) == 8


@pytest.mark.parametrize("size_bytes", [0, 100, 1_000_000])
def test_truncated_weights_give_one_message_with_remedy(labapp, size_bytes):
    Path("w.safetensors").write_bytes(SHIPPED_WEIGHTS["general"].read_bytes()[:size_bytes])
    outcome = labapp("evaluate", *FEW_IMAGES, "--weights", "w.safetensors")
    assert outcome.status == 2 and "Restore" in outcome.err and len(outcome.err.splitlines()) == 1


@pytest.mark.parametrize("failing_step", ["import", "conversion"])
def test_sisprnet_falls_back_to_pytorch(labapp, dataset, monkeypatch, failing_step):
    def raise_error(*_, **__):
        raise ValueError("unsupported operation")

    expected = reconstruct(dataset)["psnr_db"]  # imports OpenVINO without its telemetry
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    if failing_step == "import":
        monkeypatch.setitem(sys.modules, "openvino", None)
    else:
        monkeypatch.setattr("openvino.convert_model", raise_error)
    weights = shutil.copy(SHIPPED_WEIGHTS["fashion-mnist"], Path("w.safetensors").absolute())
    summary = labapp("reconstruct", dataset, "--weights", weights, "--json").summary
    assert "PyTorch" in summary["runtime"]
    assert summary["psnr_db"] == pytest.approx(expected, abs=0.1)


def test_reconstructor_keeps_its_weights_when_file_is_deleted(clipped_datasets, tmp_path):
    path = Path(shutil.copy(SHIPPED_WEIGHTS["fashion-mnist"], tmp_path / "own.safetensors"))
    solve, (frame, _) = reconstructor(weights=path), read_first_pair(clipped_datasets[4095])
    expected = solve(frame[86:214, 86:214]).phase
    path.unlink()
    assert np.array_equal(solve(frame[86:214, 86:214]).phase, expected)
