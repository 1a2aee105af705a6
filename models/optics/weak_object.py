"""The weak-object transfer function of LED illumination, and its regularised inverse.

For an object `exp(a + i phase)` with small `a` and `phase`, the spectrum of a bright-field frame's
contrast is linear in their spectra. A frame may be lit by any set of LEDs.
"""

import math

import torch
from scipy.fft import next_fast_len
from torch import Tensor

from models.optics.fpm import AberratedPupil
from models.optics.microscope import Shape2D

UPSAMPLING = 2
"""Contrast extends to twice the NA, which a frame that only samples the pupil aliases."""
REGULARISATION = 0.01
"""The ratio of the contrast's noise power to the object's power at zero frequency."""
_MARGIN_PX, _CHUNK_SAMPLE_COUNT = 16, 2**16
_PRIOR_CORNER_NA = 0.5  # in units of the objective's NA; the object's power falls beyond it


def compute_weak_transfer(
    frequencies_na: Tensor, pupil: AberratedPupil, led_na: Tensor, weights: Tensor
) -> Tensor:
    """Return the transfer of log amplitude and of phase, (2, frames, points).

    `frequencies_na` (points, 2) are multiplied by the wavelength. `weights` (frames, LEDs) is the
    brightness of each of `led_na` (LEDs, 2) in each frame. Dark-field LEDs transfer nothing.
    """
    carriers = pupil.sample_transmission(*-led_na.T)
    backgrounds = (weights @ carriers.abs().square()).clamp(min=1e-12)
    factors = weights * carriers.conj() / backgrounds[:, None]

    def compute_sideband(points: Tensor) -> Tensor:
        return factors @ pupil.sample_transmission(*(points.T[:, None] - led_na.T[..., None]))

    chunks = frequencies_na.split(max(_CHUNK_SAMPLE_COUNT // len(led_na), 1))
    upper, lower = (torch.cat([compute_sideband(sign * c) for c in chunks], 1) for sign in (1, -1))
    return torch.stack([upper + lower.conj(), 1j * (upper - lower.conj())])


def compute_contrast(intensities: Tensor) -> Tensor:
    """Return the zero-mean logarithm of `intensities` (..., rows, columns).

    It equals the relative intensity to first order, and stays linear under stronger absorption.
    """
    floor = 0.02 * intensities.mean((-2, -1), keepdim=True).clamp(min=1e-12)
    logarithm = intensities.maximum(floor).log()
    return logarithm - logarithm.mean((-2, -1), keepdim=True)


def compute_aliased_transfer(
    frequencies: Tensor, pixel_m: float, pupil: AberratedPupil, led_na: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the transfer (points, frames, 8), and the prior's scale (points, 8).

    Each of a frame's `frequencies` (points, 2), in [0, 1) cycles per pixel, mixes four frequencies
    of the log amplitude, then four of the phase. The transfer acts on those divided by the scale.
    """
    aliases = torch.cartesian_prod(*frequencies.new_tensor([[0, -1], [0, -1]]))
    cycles = (frequencies[:, None] + aliases).flatten(0, 1)
    points_na = cycles * (pupil.wavelength_m / pixel_m)
    scale = 1 / (1 + points_na.square().sum(1) / (_PRIOR_CORNER_NA * pupil.na) ** 2)
    transfer = compute_weak_transfer(points_na, pupil, led_na, weights) * scale
    if 2 * pupil.na * pixel_m > pupil.wavelength_m:  # `FpmImager` bins two samples along each axis
        transfer = transfer * (math.pi / 2 * cycles).cos().prod(1)
    transfer = transfer.unflatten(2, (-1, 4)).permute(2, 1, 0, 3).flatten(2)
    return transfer, scale.view(-1, 4).repeat(1, 2)


class WeakObjectFilter:
    """The Wiener filter from frames of `shape` to the object. Build it once, apply it often."""

    def __init__(
        self,
        shape: Shape2D,
        pixel_m: float,
        pupil: AberratedPupil,
        led_na: Tensor,
        weights: Tensor | None = None,
        regularisation: float = REGULARISATION,
    ) -> None:
        """`weights` is (frames, LEDs); by default each of `led_na` (LEDs, 2) has its own frame."""
        weights = torch.eye(len(led_na), device=led_na.device) if weights is None else weights
        blur_px = abs(pupil.defocus_m) * pupil.na / pixel_m
        rows, columns = (next_fast_len(n + _MARGIN_PX + math.ceil(2 * blur_px)) for n in shape)
        self._shape, self.grid_shape = shape, (rows, columns)
        """A frame and an unmeasured margin after it; objects are periodic on this grid."""
        axes = (torch.arange(size, device=led_na.device) / size for size in self.grid_shape)
        frequencies = torch.cartesian_prod(*axes)
        transfer, scale = compute_aliased_transfer(frequencies, pixel_m, pupil, led_na, weights)
        is_wide = len(weights) < transfer.shape[2]  # The smaller Gram matrix is inverted.
        matrix = transfer if is_wide else transfer.mH
        gram = matrix @ matrix.mH
        gram.diagonal(dim1=1, dim2=2).add_(regularisation)
        inverse = torch.linalg.solve_ex(gram, matrix).result
        gains = (inverse.mH if is_wide else inverse) * scale[..., None] * UPSAMPLING**2
        gains = gains.reshape(rows, columns, 2, UPSAMPLING, UPSAMPLING, -1)
        # Both parts are real images, so one complex transform carries the two.
        self._gains = (gains[:, :, 0] + 1j * gains[:, :, 1]).permute(4, 2, 0, 3, 1).contiguous()

    def invert_contrast(self, contrast: Tensor) -> Tensor:
        """Return `a + i phase` at `UPSAMPLING`, for `contrast` (frames, rows, columns)."""
        return self.crop_margin(self.invert_onto_grid(contrast))

    def invert_onto_grid(self, contrast: Tensor) -> Tensor:
        """Like `invert_contrast`, but with the margin of `grid_shape`."""
        spectra = torch.fft.fft2(contrast, self.grid_shape)
        spectrum = (self._gains * spectra[:, None, :, None]).sum(0).flatten(2).flatten(0, 1)
        return torch.fft.ifft2(spectrum)

    def crop_margin(self, image: Tensor) -> Tensor:
        """Return the measured part of an `image` (rows, columns) on the upsampled grid."""
        return image[: UPSAMPLING * self._shape[0], : UPSAMPLING * self._shape[1]]
