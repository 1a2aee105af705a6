"""Colour FPM, DPC and off-axis regions, from the command to the result and its exports."""

import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from numpy.testing import assert_allclose

from drivers.camera import Roi
from drivers.leds import LedSettings
from drivers.simulated.microscope import MicroscopeScene
from labapp import Bench, Dataset, InputError, LiveDpc, Plan, Profile, Run, adjust_result
from labapp.export import export
from labapp.gui.file_preview import read_file_summary, read_frame_preview
from labapp.importers.acquired import read_fpm_dataset
from labapp.reconstruction.files import reconstruct
from labapp.storage.results import read_first_object, read_summary
from models.lpr.colour import estimate_offset_px
from tests.acquisition.benches import FPM_PLAN, call_after_frame, create_rig_profile
from tests.acquisition.dataset_checks import read_array
from tests.fakes.rig import Rig

AXIS_PX = 600, 960
COLOUR_PLAN = FPM_PLAN.updated(colours="red,green,blue")
WAVELENGTHS_NM = {"red": 632, "green": 525, "blue": 475}


def correlate_images(image, truth):
    return np.corrcoef(image[16:-16, 16:-16].ravel(), truth[16:-16, 16:-16].ravel())[0, 1]


@pytest.fixture(scope="module")
def colour_run(tmp_path_factory):
    """A run that was interrupted in its second colour and resumed, its result and its scene."""
    dataset_path = tmp_path_factory.mktemp("colour") / "dataset.h5"
    with Bench(simulate=True, calibration="none") as bench:
        run = Run(bench, COLOUR_PLAN, dataset_path)
        assert run.execute(call_after_frame(12, run.cancel)).frames_done == 13
    with Bench(simulate=True, calibration="none") as bench:
        assert Run.resuming(bench, dataset_path).execute().complete
    reconstruct(dataset_path, result_path := dataset_path.with_name("result.h5"), denoiser="tv")
    return dataset_path, result_path, bench.simulation.microscope


def test_colour_run_keeps_each_colours_exposure_after_resuming(colour_run):
    path = colour_run[0]
    exposures_s = read_array(path, "record/exposure_s").reshape(3, 9)
    assert (exposures_s == exposures_s[:, :1]).all()
    assert_allclose(np.unique(exposures_s), read_array(path, "dark_exposure_s")[1:])
    assert exposures_s[2, 0] > 2 * exposures_s[0, 0]
    assert not read_array(path, "record/saturated_pixels").any()
    assert_allclose(read_array(path, "led_wavelength_m")[::9] * 1e9, [*WAVELENGTHS_NM.values()])
    assert read_array(path, "record/source")[9] == b"LED 112 green"


def test_colour_result_is_focused_registered_and_white_balanced(colour_run):
    _, path, scene = colour_run
    arrays, summary = read_first_object(path), read_summary(path)
    assert arrays["fits"] and summary["wavelength_m"] == pytest.approx(525e-9)
    upsampling, roi = summary["settings"]["upsampling"], Roi.around(AXIS_PX, 128)
    fields = torch.from_numpy(arrays["channel_amplitude"] * np.exp(1j * arrays["channel_phase"]))
    offsets_px = []
    for field, channel in zip(fields, summary["settings"]["colours"], strict=True):
        wavelength_nm = WAVELENGTHS_NM[channel["colour"]]
        truth = scene.get_ground_truth(roi, upsampling, wavelength_nm)
        offsets_px.append(estimate_offset_px(field, truth, upsampling))
        assert channel["defocus_m"] == pytest.approx(
            scene.get_pupil(wavelength_nm).defocus_m, abs=8e-6
        )
        assert abs(field.abs().mean() - truth.abs().mean()) < 0.04
    assert np.ptp(offsets_px, axis=0).max() < 0.15  # of 1.9 pixels between red and blue
    red, green, blue = arrays["colour"].mean((0, 1))
    assert green < red < blue


def test_colour_image_reaches_preview_exports_and_adjustment(colour_run, tmp_path):
    path, expected = colour_run[1], read_first_object(colour_run[1])["colour"]
    assert np.array_equal(read_frame_preview(read_file_summary(path), 0).colour, expected)
    for suffix in "npz", "tif", "png":
        export(path, tmp_path / f"out.{suffix}")
    assert np.array_equal(np.load(tmp_path / "out.npz")["colour"][0], expected)
    assert np.array_equal(tifffile.imread(tmp_path / "out.tif")[2:].transpose(1, 2, 0), expected)
    adjust_result(path, tmp_path / "blurred.h5", refocus_um=80)
    assert np.abs(read_first_object(tmp_path / "blurred.h5")["colour"] - 1.0 * expected).mean() > 5


@pytest.mark.parametrize("suffix", ["npz", "tif"])
def test_export_of_colour_dataset_is_not_read_as_one_colour(colour_run, tmp_path, suffix):
    export(colour_run[0], out := tmp_path / f"frames.{suffix}")
    with pytest.raises(InputError, match="Reconstruct the dataset"):
        reconstruct(out)
    with pytest.raises(InputError, match="one wavelength"):
        export(colour_run[0], tmp_path / "ptylab.hdf5")


def test_colour_run_switches_real_array_and_restores_its_colour(path):
    plan = FPM_PLAN.updated(colours=["blue", "green"], exposure_ms=1)
    with Rig(leds="2.x") as rig:
        profile, seen = create_rig_profile(rig), []
        parts = profile.microscope, rig.led_positions_mm, rig.get_active_leds, AXIS_PX, 0
        rig.scene = MicroscopeScene(*parts, lambda t: WAVELENGTHS_NM.get(rig.get_active_colour(t)))

        def record_colour(progress):
            if progress.preview and progress.preview.index is not None:
                seen.append(rig.get_active_colour(rig.clock.now()))

        with Bench(profile, clock=rig.clock) as bench:
            assert Run(bench, plan, path).execute(record_colour).complete
            bench.leds.light([0])
            assert rig.get_active_colour(rig.clock.now()) == "red"
    led_count = len(seen) // 2
    assert seen == ["blue"] * led_count + ["green"] * led_count
    assert_allclose(read_array(path, "led_wavelength_m")[::led_count], [480e-9, 525e-9])


def test_array_without_colours_acquires_only_its_own(bench, path):
    del bench.leds.wavelengths_nm  # as a plug-in of the released interface
    with pytest.raises(InputError, match="cannot switch to red, green, blue"):
        Run(bench, COLOUR_PLAN, path)
    assert Run(bench, FPM_PLAN, path).execute().complete


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--mode dpc --colours red", "--colours does not apply"),
        ("--mode dpc --led-layout rings", "does not apply"),
        ("--frame-offset-px 1,2", "--frame-offset-px does not apply"),
        ("--mode fpm --colours red,red", "only once"),
        ("--mode fpm --colours white", "'red', 'green' or 'blue'"),
        ("--mode fpm --frame-offset-px 7", "frame_offset_px"),
        ("--mode dpc --frame-offset-px 0,900", "sensor"),
    ],
)
def test_acquire_rejects_invalid_microscope_options(labapp, options, message):
    result = labapp("acquire", "--simulate", "--out", "out.h5", *options.split())
    assert result.status == 2 and message in result.err, result.err


def test_dpc_off_axis_reconstructs_its_region(labapp):
    options = "--mode dpc --frame-px 128 --frame-offset-px -300,500 --out dpc.h5"
    assert labapp("acquire", "--simulate", *options.split(), "--json").summary["report"]
    summary = labapp("reconstruct", "dpc.h5", "--denoiser", "tv", "--out", "r.h5", "--json").summary
    assert (summary["modality"], summary["verdict"], summary["shape"]) == (
        "dpc",
        "good",
        [256, 256],
    )
    with Bench(simulate=True) as bench:
        scene = bench.simulation.microscope
    truth = scene.get_ground_truth(Roi.around((300, 1460), 128), 2).angle().numpy()
    assert correlate_images(read_first_object(Path("r.h5"))["phase"], truth) > 0.85
    assert summary["settings"]["defocus_m"] == pytest.approx(scene.pupil.defocus_m, abs=8e-6)
    assert labapp("export", "dpc.h5", "--out", "dpc.npz").status == 0
    assert json.loads(np.load("dpc.npz")["metadata"].item())["plan"]["frame_offset_px"] == [
        -300,
        500,
    ]
    assert "Reconstruct the dataset" in labapp("reconstruct", "dpc.npz").err


@pytest.mark.parametrize(
    ("orientation", "expected_mm"), [(None, (0, 2.344)), ("rotate-90", (2.344, 0))]
)
def test_off_axis_region_sees_leds_from_its_centre(path, orientation, expected_mm):
    profile = Profile(leds=LedSettings(), microscope={"led_orientation": orientation})
    with Bench(profile, True) as bench:
        Run(bench, FPM_PLAN.updated(frame_offset_px=(0, 800), exposure_ms=1), path).execute()
    with Dataset(path) as dataset:
        led_na, leds = read_fpm_dataset(dataset).geometry.led_na, dataset["led_number"][:]
    assert_allclose(led_na[leds == 112][0], np.divide(expected_mm, -80), atol=1e-4)


def test_live_dpc_follows_plan_and_survives_invalid_one(bench):
    live, images = LiveDpc(Plan(frame_px=128)), []

    def handle_image(progress):
        images.append(image := progress.preview)
        if image.phase is not None:
            if live.plan.frame_offset_px == (0, 0):
                live.plan = live.plan.updated(frame_offset_px=(0, 5000))
            elif image.warning:
                live.cancel()

    live.execute(bench, handle_image)
    scene, last = bench.simulation.microscope, images[-1]
    assert "sensor" in last.warning and last.region == Roi.around(AXIS_PX, 128)
    assert (
        correlate_images(last.phase, scene.get_ground_truth(last.region, 2).angle().numpy()) > 0.75
    )
    assert last.defocus_m == pytest.approx(scene.pupil.defocus_m, abs=12e-6)
    assert bench.leds.get_active_leds(bench.clock.now()) == ()
