"""What exports state about their data, and what they exclude."""

import csv
import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import tifffile

from drivers.camera import Roi
from labapp import Bench, Plan, Run
from labapp.export import EXPORT_KINDS

RELEASED_RESULT = Path(__file__).parents[1] / "formats" / "result-1.h5"


@pytest.fixture(scope="module")
def small_fpm(tmp_path_factory):
    path = tmp_path_factory.mktemp("fpm") / "run.h5"
    plan = Plan(mode="fpm", illumination={"layout": "grid", "size": 3}, frame_px=128)
    with Bench(simulate=True, calibration="none") as bench:
        Run(bench, plan, path).execute()
    return path


def transform_centred(transform, array):
    return np.fft.fftshift(transform(np.fft.ifftshift(array)))


def predict_ptylab_frames(file, specimen):
    """PtyLab's FPM model: it stores the specimen's inverse FFT, and images by a forward FFT."""
    size_px, encoder = file["ptychogram"].shape[1], file["encoder"][:]
    step_na = file["wavelength"][()] * file["magnification"][()] / (file["dxd"][()] * size_px)
    sines = encoder / np.hypot(np.hypot(*encoder.T), file["zled"][()])[:, None]
    corners = np.round(-sines / step_na).astype(int) + len(specimen) // 2 - size_px // 2
    pupil = np.hypot(*(np.indices((size_px, size_px)) - size_px // 2)) * step_na < file["NA"][()]
    spectrum = transform_centred(np.fft.ifft2, specimen)
    patches = (spectrum[top : top + size_px, left : left + size_px] for top, left in corners)
    return [np.abs(transform_centred(np.fft.fft2, pupil * patch)) ** 2 for patch in patches]


def test_ptylab_export_matches_ptylab_forward_model(labapp, files):
    labapp("export", files["fpm"], "--out", "out.hdf5")
    with Bench(simulate=True, calibration="none") as bench:
        roi = Roi.around(bench.profile.camera.axis_px, 128)
        specimen = bench.simulation.microscope.get_ground_truth(roi, 4).numpy()
    with h5py.File("out.hdf5") as file:
        matching, conjugated = (
            np.mean(
                [
                    np.corrcoef(predicted.ravel(), frame.ravel())[0, 1]
                    for predicted, frame in zip(
                        predict_ptylab_frames(file, field), file["ptychogram"], strict=True
                    )
                ]
            )
            for field in (specimen, specimen.conj())
        )
    # The model omits the pupil's aberrations. A negated `encoder` swaps the two correlations.
    assert matching > max(0.7, conjugated + 0.1)


@pytest.mark.parametrize("name", ["out.npz", "out.mat", "out.hdf5"])
def test_fpm_export_reconstructs_as_simulated(labapp, small_fpm, name):
    labapp("export", small_fpm, "--out", name)
    assert labapp("reconstruct", name, "--method", "ap", "--json").summary["simulated"] is True


def test_sisprnet_export_reconstructs_as_its_dataset(labapp):
    plan = "--count", 2, "--frame-px", 128, "--grey-low", 0
    labapp("acquire", "--simulate", *plan, "--out", "run.h5")
    labapp("export", "run.h5", "--out", "out.h5")
    expected, actual = (labapp("reconstruct", n, "--json").summary for n in ("run.h5", "out.h5"))
    assert actual["simulated"] is True
    assert actual["psnr_db"] == pytest.approx(expected["psnr_db"], abs=0.01)


def test_sisprnet_export_keeps_geometry(labapp):
    plan = "--count", 1, "--frame-px", 128, "--defocus-focal-mm", 150
    labapp("acquire", "--simulate", *plan, "--out", "run.h5")
    labapp("export", "run.h5", "--out", "out.h5")
    outcome = labapp("reconstruct", "out.h5", "--method", "sisprnet")
    assert outcome.status == 2 and "trained for a defocus" in outcome.err


def test_result_export_has_scale_without_dataset(labapp, files):
    labapp("export", shutil.copy(files["result"], "moved.h5"), "--out", "out.tif")
    with tifffile.TiffFile("out.tif") as file:
        assert file.pages.first.resolution == pytest.approx((1 / 8, 1 / 8))


def test_export_opens_released_result(labapp):
    assert labapp("export", shutil.copy(RELEASED_RESULT, "old.h5"), "--out", "o.npz").status == 0
    with h5py.File(RELEASED_RESULT) as file, np.load("o.npz") as arrays:
        assert np.array_equal(arrays["phase"], file["phase"])


@pytest.mark.parametrize("kind", ["tiff", "npz", "mat", "csv", "sisprnet", "png"])
@pytest.mark.parametrize(("array", "cause"), [("frames", "checksum"), ("confirmed", "drift")])
def test_export_excludes_and_reports_defective_frame(labapp, copy, kind, array, cause):
    with h5py.File(copy, "r+") as file:
        file[array][1] = 0
    outcome = labapp("export", copy, "--out", "out", "--kind", kind, "--json")
    assert outcome.summary["frames"] == 2 and list(outcome.summary["refused"]) == ["1"]
    assert cause in outcome.summary["refused"]["1"] and cause in outcome.err
    if kind == "sisprnet":
        with h5py.File("out") as file:
            assert list(file) == ["0", "2"]
    elif kind == "tiff":
        assert len(tifffile.imread("out")) == 2
    elif kind == "csv":
        rows = csv.DictReader(Path("out").read_text("utf-8-sig").splitlines())
        assert [row["index"] for row in rows] == ["0", "2"]


def test_fpm_exports_exclude_damaged_frame_with_its_led(labapp, small_fpm):
    with h5py.File(shutil.copy(small_fpm, "run.h5"), "r+") as file:
        file["frames"][7] = 0
        expected_na = np.delete(file["led_na"], 7, axis=0)
    for name in "out.npz", "out.hdf5":
        assert list(labapp("export", "run.h5", "--out", name, "--json").summary["refused"]) == ["7"]
    with np.load("out.npz") as arrays, h5py.File("out.hdf5") as file:
        assert np.allclose(arrays["led_na"], expected_na)
        assert len(arrays["frames"]) == len(arrays["exposure"]) == len(expected_na)
        assert len(file["ptychogram"]) == len(file["encoder"]) == len(expected_na)
    outcome = labapp("reconstruct", "run.h5", "--method", "ap", "--json")
    assert list(outcome.summary["refused"]) == ["7"] and "checksum" in outcome.err


@pytest.mark.filterwarnings("ignore:Glyph")
@pytest.mark.parametrize("name", ['{"a', "$\\frac{$ 日本", "latin\udce9"])
def test_source_name_stays_text_in_exports(labapp, copy, name):
    try:
        source = Path(shutil.copy(copy, f"{name}.h5"))
    except OSError:  # Windows forbids quotation marks and backslashes
        source = Path(shutil.copy(copy, "{$a$ 日本.h5"))
    assert labapp("reconstruct", source, "--out", "named.h5").status == 0
    assert labapp("info", "named.h5", "--json").summary["source"] == source.name
    for kind in "tiff", "png", "sisprnet":
        assert labapp("export", source, "--out", f"out{EXPORT_KINDS[kind][1]}").status == 0
    assert labapp("export", "named.h5", "--out", "out.mat").status == 0
    assert json.loads(scipy.io.loadmat("out.mat")["metadata"].item())["source"] == source.name
    assert labapp("evaluate", source, "--method", "sisprnet", "--figure", "f.png").status == 0


@pytest.mark.parametrize(
    ("name", "replacement"),
    [("phase", None), ("amplitude", np.zeros((1, 4, 4))), ("fits", 1), ("misfit", [b"a"] * 3)],
)
@pytest.mark.parametrize("command", [["info"], ["export", "--out", "out.csv"]])
def test_damaged_result_gives_one_message(labapp, files, name, replacement, command):
    with h5py.File(shutil.copy(files["result"], "result.h5"), "r+") as file:
        del file[name]
        if replacement is not None:
            file[name] = replacement
    outcome = labapp(*command, "result.h5")
    assert outcome.status == 2 and len(outcome.err.splitlines()) == 1
    assert "damaged" in outcome.err and "Restore" in outcome.err
