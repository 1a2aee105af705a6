import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from models.common.device import CPU
from models.common.errors import InputError
from models.lpr.fpm.focus import estimate_defocus
from models.lpr.fpm.frames import compute_intensities, find_informative_leds, select_leds
from models.lpr.fpm.tiles import Mosaic, TileBatch, split_into_tiles
from models.measurement import Measurement
from models.optics.fpm import AberratedPupil, FpmImager, to_spectrum
from tests.models.fpm.simulation import GEOMETRY, make_specimen, render_frames, simulate_microscope


def test_imager_selects_spectrum_around_led():
    grating = torch.exp(2j * torch.pi * 20 * torch.arange(96) / 96)[:, None].expand(96, 96)
    imager = FpmImager(grating, (32, 32), 2e-6, AberratedPupil(0.1, 5e-7))
    sine = 20 * 5e-7 / (32 * 2e-6)
    means = [imager.render_frame(led).mean() for led in ([sine, 0], [-sine, 0], [0, sine])]
    assert_allclose(means, [1, 0, 0], atol=1e-5)


def test_large_spectrum_keeps_scale_on_several_threads():
    thread_count = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        assert to_spectrum(torch.ones(2048, 2048, dtype=torch.complex64))[1024, 1024] == 1
    finally:
        torch.set_num_threads(thread_count)


@pytest.mark.parametrize("defocus_m", [-150e-6, 0, 60e-6])
def test_defocus_estimate_matches_simulation(defocus_m):
    pupil = AberratedPupil(GEOMETRY.na, GEOMETRY.wavelength_m, defocus_m)
    measurement = Measurement(render_frames(make_specimen((64, 64), 3), (64, 64), pupil), GEOMETRY)
    tile = TileBatch.from_regions(measurement, [np.s_[0:64, 0:64]], 1, 0, CPU)
    assert estimate_defocus(tile) == pytest.approx(defocus_m, abs=10e-6)


def test_tiles_have_local_illumination_angles():
    measurement = Measurement(np.ones((1, 49, 64, 64)), GEOMETRY)
    tiles = TileBatch.from_regions(measurement, [np.s_[0:64, 48:64], np.s_[0:64, 0:16]], 1, 0, CPU)
    sine = 24 * GEOMETRY.pixel_m / 0.08
    assert_allclose(tiles.led_na[tiles.led_indices == 24], [[0, -sine], [0, sine]], atol=1e-7)


@pytest.mark.parametrize("shape", [(8, 40), (40, 40), (41, 100), (131, 77)])
def test_mosaic_joins_tiles_of_any_global_phase(shape):
    generator = torch.Generator().manual_seed(0)
    field = torch.randn(2 * shape[0], 2 * shape[1], dtype=torch.complex64, generator=generator)
    mosaic = Mosaic(shape, upsampling=2, overlap_px=8)
    for index, (rows, columns) in enumerate(split_into_tiles(shape, 40, overlap_px=8)):
        tile = field[2 * rows.start : 2 * rows.stop, 2 * columns.start : 2 * columns.stop]
        mosaic.add_tile((rows, columns), tile * 1j**index)
    ratio = mosaic.compute_field() / field
    assert_allclose(ratio, (ratio[0, 0] / ratio[0, 0].abs()).item(), atol=1e-4)


def test_screening_drops_only_outer_frames_of_pure_noise():
    frames = np.tile(simulate_microscope((48, 56)).measurement.frames, (6, 6))
    frames[0, [0, 24]] = np.random.default_rng(0).poisson(5, frames[0, :2].shape)
    assert np.flatnonzero(~find_informative_leds(Measurement(frames, GEOMETRY), CPU)).tolist() == [
        0
    ]


@pytest.mark.parametrize("shape", [(16, 16), (49, 16, 16)])
def test_intensities_of_selected_leds_are_corrected(shape):
    exposure, levels = np.linspace(1, 4, 49), np.arange(1.0, 50)[:, None, None]
    dark_counts = np.random.default_rng(0).uniform(0, 9, shape)
    valid = dark_counts > 1
    frames = np.where(valid, levels * exposure[:, None, None] + dark_counts, 4095)
    measurement = Measurement(frames[None], GEOMETRY, dark_counts, valid=valid, exposure=exposure)
    selected = select_leds(measurement, leds := np.array([24, 0, 25]))
    assert_array_equal(selected.geometry.led_na, GEOMETRY.led_na[leds])
    expected = np.broadcast_to(levels[leds], (3, 6, 16))
    assert_allclose(compute_intensities(selected, np.s_[2:8, :]), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"wavelength_m": 632}, "wavelength_m must be in"),
        ({"na": 1.2}, "between 0 and 1"),
        ({"pixel_m": 5.86e-6}, "divided by the magnification"),
        ({"led_distance_m": 80}, "led_distance_m must be in"),
        ({"led_na": GEOMETRY.led_na[1:]}, "There are 49 frames"),
        ({"led_na": GEOMETRY.led_na * np.nan}, "NaNs"),
        ({"led_na": GEOMETRY.led_na * 10}, "sine of an angle"),
        ({"led_na": GEOMETRY.led_na + 0.3}, "No LED is in bright field"),
        ({"led_na": GEOMETRY.led_na * 4.5}, "do not overlap"),
    ],
)
def test_geometry_rejects_invalid_values(changes, message):
    with pytest.raises(InputError, match=message):
        Measurement(np.ones((1, 49, 16, 16)), replace(GEOMETRY, **changes))


def test_geometry_imports_neither_torch_nor_scipy():
    code = "import sys, models.lpr.fpm.illumination; print({'torch', 'scipy'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
