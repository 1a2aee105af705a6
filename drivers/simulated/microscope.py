"""A simulated specimen under a microscope, illuminated by an LED array."""

from collections import Counter
from collections.abc import Callable
from functools import cached_property, lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter
from torch import Tensor

from drivers.camera import Roi
from drivers.simulated.scene import REFERENCE_EXPOSURE_S, sample_times
from models.optics.fpm import AberratedPupil, FpmImager, compute_led_wavefront, resample_field
from models.optics.microscope import FpmGeometry, Microscope, compute_led_na
from models.optics.propagation import shift_field

CLEAR_COUNTS = 2000
"""The signal through a clear slide from an on-axis LED, at the reference exposure."""
STRAY_LIGHT = 2e-4
SPECIMEN_PX = 192
"""The specimen's period in camera pixels."""
_SPECIMEN_UPSAMPLING = 4
_MARGIN_PX = 16
_CACHED_PATTERN_COUNT = 8  # A live view repeats four.

_WAVELENGTHS_NM = 475, 525, 632
"""The tables below are interpolated between these."""
_CELL_LOSS, _GRANULE_LOSS = (0.25, 0.5, 0.3), (0.05, 0.25, 0.35)
"""The amplitude that two stains absorb, which makes cells magenta and their granules blue."""
_INDEX_CONTRAST = 1.06, 1.035, 1.0
"""The dispersion of the cells' refractive index above the medium's."""
_SIGNAL = 0.4, 0.7, 1.0
"""The LEDs' power times the camera's sensitivity."""
_FOCUS_SHIFT = 3.0
"""The chromatic focus shift, in units of the change of wavelength over NA squared."""
_OFFSET_PX_PER_NM = 0.012


class MicroscopeScene:
    """Has random aberrations, LED brightnesses and array offset, public for use as ground truth.

    `pupil` holds at the microscope's wavelength. `get_wavelength_nm` returns None for that one.
    """

    def __init__(
        self,
        microscope: Microscope,
        positions_mm: NDArray[np.float64],
        get_active_leds: Callable[[float], tuple[int, ...]],
        axis_px: tuple[int, int],
        seed: int = 0,
        get_wavelength_nm: Callable[[float], float | None] = lambda time_s: None,
    ) -> None:
        self._microscope, self._get_active_leds = microscope, get_active_leds
        self._axis_px, self._seed, self._get_wavelength_nm = axis_px, seed, get_wavelength_nm
        rng = np.random.default_rng(seed)
        depth_of_field_m = microscope.wavelength_m / microscope.na**2
        terms = rng.normal(0, 0.12, 5).tolist()
        self.pupil = AberratedPupil(
            microscope.na,
            microscope.wavelength_m,
            defocus_m=depth_of_field_m * rng.choice([-1, 1]) * rng.uniform(0.3, 0.7),
            astigmatism_rad=(terms[0], terms[1]),
            coma_rad=(terms[2], terms[3]),
            spherical_rad=terms[4],
        )
        self.led_na = compute_led_na(positions_mm + np.append(rng.normal(0, 0.1, 2), 0))
        cosine_squared = 1 - (self.led_na**2).sum(axis=1)
        self.brightness = cosine_squared**2 * rng.lognormal(0, 0.08, len(positions_mm))
        self._distance_m = float(np.median(positions_mm[:, 2])) * 1e-3
        direction = rng.normal(size=2)
        self._offset_px_per_nm = _OFFSET_PX_PER_NM * direction / np.linalg.norm(direction)
        self._get_imager = lru_cache(2)(self._create_imager)
        self._get_pattern = lru_cache(_CACHED_PATTERN_COUNT)(self._render_pattern)

    def compute_signal(self, roi: Roi, start_s: float, end_s: float) -> Tensor:
        states = Counter(
            (self._get_active_leds(time_s), self.get_pupil(self._get_wavelength_nm(time_s)))
            for time_s in sample_times(start_s, end_s)
        )
        intensity = torch.zeros(roi.rows, roi.columns)
        for (leds, pupil), sample_count in states.items():
            intensity.add_(self._get_pattern(roi, leds, pupil), alpha=sample_count)
        return intensity * (
            CLEAR_COUNTS * (end_s - start_s) / REFERENCE_EXPOSURE_S / states.total()
        )

    def get_pupil(self, wavelength_nm: float | None = None) -> AberratedPupil:
        """Return `pupil` at another wavelength, with the same path errors and a focus shift."""
        if wavelength_nm is None:
            return self.pupil
        pupil, wavelength_m = self.pupil, wavelength_nm * 1e-9
        ratio = pupil.wavelength_m / wavelength_m
        focus_shift_m = _FOCUS_SHIFT * (wavelength_m - pupil.wavelength_m) / pupil.na**2
        return AberratedPupil(
            pupil.na,
            wavelength_m,
            pupil.defocus_m + focus_shift_m,
            (ratio * pupil.astigmatism_rad[0], ratio * pupil.astigmatism_rad[1]),
            (ratio * pupil.coma_rad[0], ratio * pupil.coma_rad[1]),
            ratio * pupil.spherical_rad,
        )

    def get_offset_px(self, wavelength_nm: float) -> NDArray[np.float64]:
        """Return the image's offset (2,) from that at the microscope's wavelength."""
        return self._offset_px_per_nm * (wavelength_nm - self._microscope.wavelength_nm)

    def get_ground_truth(
        self, roi: Roi, upsampling: int, wavelength_nm: float | None = None
    ) -> Tensor:
        """Return the complex transmission in `roi`, (rows * upsampling, columns * upsampling)."""
        specimen = self._compute_specimen(wavelength_nm or self._microscope.wavelength_nm)
        return self._sample_specimen(specimen, roi, upsampling)

    @cached_property
    def _structures(self) -> tuple[NDArray[np.float64], ...]:
        """The density of cells, of stained granules and of clear ones, below the resolution."""
        rng, size = np.random.default_rng([self._seed, 1]), SPECIMEN_PX * _SPECIMEN_UPSAMPLING

        def draw_blobs(sigma_px: float, threshold: float) -> NDArray[np.float64]:
            noise = rng.normal(size=(size, size))
            smooth = gaussian_filter(noise, sigma_px * _SPECIMEN_UPSAMPLING, mode="wrap")
            return 0.5 + 0.5 * np.tanh(4 * (smooth / smooth.std() - threshold))

        cells = draw_blobs(1.5, 0.4)
        return cells, cells * draw_blobs(0.5, 0.8), cells * draw_blobs(0.7, 0.5)

    def _compute_specimen(self, wavelength_nm: float) -> Tensor:
        cells, stained, clear = self._structures
        cell_loss, granule_loss, index_contrast = (
            np.interp(wavelength_nm, _WAVELENGTHS_NM, values)
            for values in (_CELL_LOSS, _GRANULE_LOSS, _INDEX_CONTRAST)
        )
        amplitude = 1 - cell_loss * cells - granule_loss * stained
        phase = (0.6 * cells + 0.4 * clear) * index_contrast * _WAVELENGTHS_NM[-1] / wavelength_nm
        return torch.polar(torch.from_numpy(amplitude).float(), torch.from_numpy(phase).float())

    def _sample_specimen(self, specimen: Tensor, roi: Roi, upsampling: int) -> Tensor:
        size = SPECIMEN_PX * upsampling
        rows, columns = (offsets % size for offsets in self._compute_offsets(roi, upsampling))
        return resample_field(specimen, (size, size))[rows][:, columns]

    def _compute_offsets(self, roi: Roi, upsampling: int) -> tuple[Tensor, Tensor]:
        """Return the upsampled grid's row and column indices relative to the optical axis."""
        top, left = roi.top - self._axis_px[0], roi.left - self._axis_px[1]
        return (
            torch.arange(top * upsampling, (top + roi.rows) * upsampling),
            torch.arange(left * upsampling, (left + roi.columns) * upsampling),
        )

    def _render_pattern(self, roi: Roi, leds: tuple[int, ...], pupil: AberratedPupil) -> Tensor:
        """Return the intensity under `leds`, relative to a clear slide under an on-axis red LED."""
        intensity = torch.zeros(roi.rows, roi.columns)
        for led in leds:
            is_bright = bool(np.linalg.norm(self.led_na[led]) < pupil.na)
            frame = self._get_imager(roi, pupil, is_bright).render_frame(self.led_na[led])
            cropped = frame[_MARGIN_PX:-_MARGIN_PX, _MARGIN_PX:-_MARGIN_PX] + STRAY_LIGHT
            intensity += cropped * self.brightness[led]
        return intensity * float(np.interp(pupil.wavelength_m * 1e9, _WAVELENGTHS_NM, _SIGNAL))

    def _create_imager(self, roi: Roi, pupil: AberratedPupil, is_bright: bool) -> FpmImager:
        """The LEDs' wavefronts are curved, so the illumination angle varies across the field.

        Bright-field LEDs need only a coarse grid, which makes a whole sensor affordable.
        """
        pixel_m, wavelength_m, margin = self._microscope.pixel_m, pupil.wavelength_m, _MARGIN_PX
        padded = Roi(roi.top - margin, roi.left - margin, *(n + 2 * margin for n in roi[2:]))
        led_na = np.array([[pupil.na, 0]]) if is_bright else self.led_na
        factor = FpmGeometry(led_na, wavelength_m, pupil.na, pixel_m).upsampling
        y_m, x_m = (n * pixel_m / factor for n in self._compute_offsets(padded, factor))
        wavefront = compute_led_wavefront(y_m, x_m, wavelength_m, self._distance_m)
        specimen = self._compute_specimen(wavelength_m * 1e9)
        if (offset_px := self.get_offset_px(wavelength_m * 1e9).round(6)).any():
            specimen = shift_field(specimen, offset_px * _SPECIMEN_UPSAMPLING)
        field = self._sample_specimen(specimen, padded, factor) * wavefront
        return FpmImager(field, padded[2:], pixel_m, pupil)
