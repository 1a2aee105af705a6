"""Refocusing a result, and flattening its phase."""

from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

from labapp import InputError, adjust_result
from labapp.storage.results import read_first_object
from models.optics.fpm import AberratedPupil
from tests.reconstruction.microscope_results import PIXEL_M, WAVELENGTH_M, write_microscope_result

SHAPE = 150, 181


def create_cells(threshold):
    """Return a density in [0, 1], which covers half of the field at a `threshold` of 0."""
    smooth = gaussian_filter(np.random.default_rng(1).normal(size=SHAPE), 4, mode="wrap")
    return torch.from_numpy(0.5 + 0.5 * np.tanh(5 * (smooth / smooth.std() - threshold))).float()


@pytest.mark.parametrize("defocus_um", [-120, 80])
def test_adjust_removes_defocus_in_two_steps(labapp, defocus_um):
    field = torch.polar(1 - 0.6 * create_cells(0.5), create_cells(0.8))
    axes_na = (torch.fft.fftfreq(size, PIXEL_M / WAVELENGTH_M) for size in SHAPE)
    pupil = AberratedPupil(0.9, WAVELENGTH_M, defocus_um * 1e-6).compute_transmission(*axes_na)
    blurred = torch.fft.ifft2(torch.fft.fft2(field) * pupil)
    write_microscope_result(Path("blurred.h5"), blurred)
    adjust_result("blurred.h5", "half.h5", refocus_um=defocus_um / 2)
    result = labapp(
        "adjust", "half.h5", "--out", "out.h5", "--refocus-um", defocus_um / 2, "--json"
    )
    assert result.summary["refocus_um"] == defocus_um
    arrays = read_first_object(Path("out.h5"))
    error = (arrays["amplitude"] * np.exp(1j * arrays["phase"]) - field.numpy())[30:-30, 30:-30]
    assert error.std() < 0.05 * (blurred - field).std()
    assert arrays["misfit"] == 0.1


@pytest.mark.parametrize(
    ("absorption", "threshold"), [(0, 0.5), (0.4, -0.2)], ids=["clear", "dense"]
)
def test_adjust_flattens_wrapped_background(tmp_path, absorption, threshold):
    y, x = torch.linspace(-1, 1, SHAPE[0])[:, None], torch.linspace(-1, 1, SHAPE[1])
    cells, background = create_cells(threshold), 9 * x - 4 * y + 5 * (x**2 + y**2) + x**3 + 2
    path = write_microscope_result(
        tmp_path / "in.h5", torch.polar(1 - absorption * cells, 1.2 * cells + background)
    )
    adjust_result(path, tmp_path / "out.h5", flatten_phase=True)
    error = read_first_object(tmp_path / "out.h5")["phase"] - 1.2 * cells.numpy()
    assert np.sqrt(np.mean(error**2)) < 0.08


def test_adjust_rejects_unsuitable_input(tmp_path, dataset):
    out, slm_result = tmp_path / "out.h5", Path(__file__).parents[1] / "formats" / "result-1.h5"
    path = write_microscope_result(tmp_path / "in.h5", torch.ones(16, 16, dtype=torch.complex64))
    for source, refocus_um, message in [
        (path, 0, "Nothing would change"),
        (path, float("nan"), "refocus_um"),
        (slm_result, 1, "not an FPM or DPC result"),
        (dataset, 1, "result"),
    ]:
        with pytest.raises(InputError, match=message):
            adjust_result(source, out, refocus_um=refocus_um)
    assert not out.exists()
