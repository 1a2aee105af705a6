"""The unrolled network, `auto` and the verdict, through the public names."""

import math

import h5py
import numpy as np
import pytest
from PIL import Image
from skimage import data

import labapp
from benchmarks import objects
from benchmarks.flawed_benches import remove_tilt
from labapp import Bench, Plan, Profile, Run
from labapp.images import open_images
from models.common.metrics import compute_psnr_db, remove_global_phase
from models.measurement import Measurement
from models.optics.conditions import ImagingConditions
from models.optics.parameters import BenchParameters
from models.options import SolverOptions
from models.solve import solve_single


def resize_image(image, size_px=128):
    grey = Image.fromarray(image).convert("L").resize((size_px,) * 2, Image.Resampling.BILINEAR)
    return np.asarray(grey) / 255


PHOTOGRAPH = objects.DEFAULT_SWING_RAD * resize_image(data.chelsea())
CURVATURE = math.pi * 8**2 / (632.8 * 200)


def simulate_frame(phase, order_px=762, curvature=CURVATURE, peak=3000, dark=2, seed=0, beam=1):
    """A plain FFT, which shares no code with the solvers."""
    x, rng = np.arange(len(phase)) - (len(phase) - 1) / 2, np.random.default_rng(seed)
    field = beam * np.exp(1j * (phase + curvature * (x[:, None] ** 2 + x**2)))
    intensity = np.abs(np.fft.fftshift(np.fft.fft2(field, (order_px,) * 2))) ** 2
    counts = rng.poisson(8 * peak * intensity / intensity.max()) / 8
    return (counts + rng.normal(dark, 1, counts.shape)).round().clip(0, 4095).astype(np.uint16)


def score_phase(result, truth):
    return compute_psnr_db(remove_global_phase(result.phase, truth), truth)


@pytest.mark.parametrize("method", ["auto", "unrolled"])
def test_photograph_is_reconstructed(method):
    result = labapp.reconstructor(method)(simulate_frame(PHOTOGRAPH))
    assert score_phase(result, PHOTOGRAPH) > 33 and result.settings["method"] == "unrolled"
    assert (result.verdict, result.fits, result.advice) == ("good", True, "")
    assert result.phase.dtype == result.amplitude.dtype == np.float32


@pytest.mark.parametrize(
    ("kind", "min_db"), [("text", 26), ("bars", 28), ("digits", 31), ("cells", 36), ("pits", 45)]
)
def test_laboratory_object_is_reconstructed(kind, min_db):
    phase = objects.KINDS[kind](np.random.default_rng(5))
    result = labapp.reconstructor()(simulate_frame(phase))
    assert score_phase(result, phase) > min_db
    assert np.corrcoef(remove_global_phase(result.phase, phase).flat, phase.flat)[0, 1] > 0.9


@pytest.mark.parametrize("focal_mm", [-200, 60, 400, 25])
def test_any_lens_needs_no_training(focal_mm):
    frame = simulate_frame(PHOTOGRAPH, curvature=CURVATURE * 200 / focal_mm)
    result = labapp.reconstructor(defocus_focal_mm=focal_mm)(frame)
    assert score_phase(result, PHOTOGRAPH) > 29 and result.fits


@pytest.mark.parametrize(
    "conditions", [{"dark": 60}, {"dark": 0.8}, {"peak": 12000}, {"peak": 300}]
)
def test_exposure_and_black_level_hardly_matter(conditions):
    result = labapp.reconstructor("unrolled")(simulate_frame(PHOTOGRAPH, **conditions))
    assert score_phase(result, PHOTOGRAPH) > 29


def test_whole_sensor_of_profile_is_cropped_about_axis():
    optics = {"wavelength_nm": 532, "camera_pitch_um": 3.45, "fourier_focal_mm": 25}
    camera = {"shape_px": (500, 640), "axis_px": (230, 300)}
    profile = Profile(optics=optics, slm={"object_px": 96}, camera=camera)
    order_px, phase = profile.optics.order_px, 4 * resize_image(data.coffee(), 96)
    period = simulate_frame(phase, order_px, CURVATURE * (128 / 96) ** 2)
    frame = np.pad(period, 400, constant_values=2)[order_px // 2 + 170 :, order_px // 2 + 100 :]
    result = labapp.reconstructor("unrolled", profile=profile)(frame[:500, :640])
    assert score_phase(result, phase) > 30 and result.fits


def test_bare_fashion_frame_keeps_its_piston():
    image = resize_image((255 * open_images("fashion-mnist:sample").read_image(0)).astype("uint8"))
    phase = math.tau * (30 + 190 * image) / 255 - math.pi
    result = labapp.reconstructor()(simulate_frame(phase))
    assert result.knows_global_phase and compute_psnr_db(result.phase, phase) > 30


def test_auto_keeps_weak_object_from_sisprnet():
    x = np.linspace(-1, 1, 128)
    phase = np.exp(-(x[:, None] ** 2 + x**2) / 0.32)
    assert score_phase(labapp.reconstructor()(simulate_frame(phase)), phase) > 48


def test_auto_keeps_quality_of_published_frames(labapp, outside_data):
    path = outside_data / "sisprnet-real" / "Fashion_data.h5"
    assert labapp("reconstruct", path, "--json").summary["psnr_db"] >= 27.1


def test_calibration_from_one_real_frame_improves_other(outside_data, tmp_path):
    with h5py.File(outside_data / "sisprnet-real" / "Fashion_data.h5") as file:
        first, second = (file[name][:] for name in sorted(file))
    with h5py.File(tmp_path / "first.h5", "w") as file:
        file["0"] = first
    labapp.calibrate_from(tmp_path / "first.h5", calibration := tmp_path / "calibration.h5")
    frame, real, imaginary = second[0]
    truth, mask = np.arctan2(imaginary, real), np.ones(frame.shape, bool)
    results = (labapp.reconstructor("unrolled", calibration=x)(frame) for x in (None, calibration))
    before, after = (compute_psnr_db(remove_tilt(x.phase, truth, mask), truth) for x in results)
    assert after > before + 1


def test_live_reconstruction_starts_from_previous_result():
    reconstruct = labapp.reconstructor("unrolled", time_budget_ms=60_000)
    first, second = (reconstruct(simulate_frame(PHOTOGRAPH, seed=seed)) for seed in (0, 1))
    changed = reconstruct(simulate_frame(PHOTOGRAPH.T))
    assert second.iteration_count < first.iteration_count / 3
    assert score_phase(second, PHOTOGRAPH) > 33 and score_phase(changed, PHOTOGRAPH.T) > 33


def test_time_budget_ends_hard_frame_early_and_flags_it():
    phase = np.random.default_rng(0).uniform(0, math.tau, (32, 32)).repeat(4, 0).repeat(4, 1)
    result = labapp.reconstructor("unrolled", time_budget_ms=1e-3)(simulate_frame(phase))
    assert result.iteration_count <= 12 and not result.fits


def test_sisprnet_on_photograph_is_wrong_and_advises_unrolled():
    result = labapp.reconstructor("sisprnet")(simulate_frame(PHOTOGRAPH))
    assert not result.fits and "unrolled network" in result.advice


def test_flat_object_is_not_passed_as_result():
    result = labapp.reconstructor("unrolled")(simulate_frame(np.zeros((128, 128))))
    assert result.verdict == "doubtful" and "No object stands out" in result.advice
    assert result.phase.std() < 0.03


def test_wrong_focal_length_is_not_passed_as_object():
    phase = objects.draw_digit(np.random.default_rng(0))
    result = labapp.reconstructor("unrolled", defocus_focal_mm=100)(simulate_frame(phase))
    assert result.verdict == "doubtful" and "focal length" in result.advice


def test_uncorrected_response_is_undone_with_calibration():
    ideal, phase = np.linspace(-math.pi, math.pi, 256), 5.5 * resize_image(data.chelsea()) - 2.75
    x = np.arange(128) - 63.5
    frame = simulate_frame(phase + 0.4 * np.sin(phase + CURVATURE * (x[:, None] ** 2 + x**2)))
    bench = BenchParameters(phase_table_rad=(ideal + 0.4 * np.sin(ideal)).tolist())
    blind, calibrated = (
        solve_single(Measurement(frame[None, None], one, 2), SolverOptions(method="unrolled"))
        for one in (ImagingConditions(), ImagingConditions(bench=bench))
    )
    assert score_phase(calibrated, phase) > score_phase(blind, phase) + 2


def test_unknown_beam_advises_calibration():
    x = np.linspace(-1, 1, 128)
    frame = simulate_frame(PHOTOGRAPH, beam=np.exp(-1.5 * ((x[:, None] - 0.3) ** 2 + x**2)))
    result = labapp.reconstructor("unrolled", time_budget_ms=1)(frame)
    assert not result.fits and "Calibrate" in result.advice


@pytest.mark.parametrize(
    ("frame", "cause"), [(np.full((128, 128), 4095), "saturated"), (np.eye(128) * 3, "too dark")]
)
def test_unusable_frame_is_rejected(frame, cause):
    with pytest.raises(labapp.InputError, match=cause):
        labapp.reconstructor("unrolled")(frame)


@pytest.mark.parametrize(
    "arguments", [{"time_budget_ms": 0}, {"defocus_focal_mm": 0.5}, {"refine": True}]
)
def test_invalid_argument_is_named(arguments):
    with pytest.raises(labapp.InputError, match=next(iter(arguments))):
        labapp.reconstructor("unrolled", **arguments)


def test_dataset_selects_network_by_its_images(labapp, dataset, tmp_path):
    Image.fromarray(data.chelsea()).save(tmp_path / "cat.png")
    with Bench(Profile(slm={"aperture": "round"}), simulate=True, calibration="none") as bench:
        Run(bench, Plan(images=str(tmp_path / "cat.png")), "cat.h5").execute()
    fashion, cat = (labapp("reconstruct", path, "--json").summary for path in (dataset, "cat.h5"))
    assert (fashion["method"], cat["method"]) == ("sisprnet", "unrolled")
    assert cat["psnr_db"] > 32 and cat["not_fitting"] == 0 and cat["advice"] is None
    table = labapp("evaluate", "cat.h5", "--json").summary["methods"]
    assert list(table) == ["unrolled", "sisprnet", "sisprnet+refine"]
    warned = labapp("reconstruct", "cat.h5", "--method", "sisprnet")
    assert "high residual" in warned.err and "unrolled network" in warned.err
