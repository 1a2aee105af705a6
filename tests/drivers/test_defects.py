"""The simulated bench's defects that lie outside calibration's bases."""

import numpy as np
import pytest
import torch
from scipy import ndimage

from drivers.camera import CameraSettings, Roi
from drivers.simulated.defects import OpticalDefects
from drivers.simulated.imperfect import ImperfectScene
from drivers.slm import SlmSettings
from models.optics import legendre
from models.optics.geometry import Optics


def test_defects_cover_narrow_wide_and_round_apertures():
    defects = [OpticalDefects.from_seed(seed, SlmSettings()) for seed in range(20)]
    sizes_px = [128 * size for one in defects for size in one.aperture.size]
    assert 120 < min(sizes_px) < 124 and 130 < max(sizes_px) < 134
    assert {one.aperture.shape for one in defects} == {"square", "round"}
    assert OpticalDefects.from_seed(1, SlmSettings(aperture="round")).aperture.shape == "round"


def test_screen_lies_outside_legendre_basis():
    screen = OpticalDefects.from_seed(1, SlmSettings()).screen
    basis = legendre.get_basis(len(screen)).flatten(1).T
    for surface in screen.abs().log().flatten(), screen.angle().flatten():
        residual = surface - basis @ torch.linalg.lstsq(basis, surface[:, None]).solution[:, 0]
        assert residual.std() > 0.02


def test_bend_keeps_response_monotonic_and_its_depth():
    table = np.linspace(-0.88 * np.pi, 0.88 * np.pi, 256)
    defects = OpticalDefects(SlmSettings().create_aperture(), response_bend_rad=0.4j)
    bent = defects.bend_response(table)
    assert (np.diff(bent) > 0).all() and bent[[0, -1]] == pytest.approx(table[[0, -1]])
    assert np.ptp(bent - table) == pytest.approx(0.8, abs=0.01)


@pytest.mark.parametrize("focal_mm", [30, 56.45, 113])
def test_spot_jitters_in_proportion_to_period(focal_mm):
    optics, slm = Optics(fourier_focal_mm=focal_mm), SlmSettings()
    scene = ImperfectScene(optics, slm, CameraSettings(), 2)
    element_px = optics.order_px / slm.object_px
    roi = Roi.around(np.round(scene.flaws.parameters.axis_px).astype(int), round(12 * element_px))
    signals = (scene.compute_signal(roi, 1, 1.002).numpy() for _ in range(60))
    centroids = np.array([ndimage.center_of_mass(signal**2) for signal in signals])
    expected_px = scene.flaws.defects.jitter_elements * element_px
    assert centroids.std(0).mean() == pytest.approx(expected_px, rel=0.25)
