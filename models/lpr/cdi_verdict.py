"""Whether a CDI result is right, and if not, why.

A low residual is not enough: where the pattern barely determines the object, wrong objects fit it
too. But they differ from one random start to the next, and the right one does not.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from skimage.registration import phase_cross_correlation
from torch import Tensor

from models.common.tensors import EPSILON
from models.lpr.cdi_pattern import REAL_TOLERANCE_PX, CdiPattern
from models.lpr.cdi_projection import CdiProjection, index_centre
from models.lpr.noise import estimate_oversampled_noise
from models.measurement import CdiGeometry
from models.result import FitQuality

MODEL_ERROR_TOLERANCE = 0.05
CLIPPING_FACTOR = 1.15
"""Read noise that is clipped at the dark level also has a mean, which the noise estimate omits."""
MIN_DISTANCE, MAX_DISTANCE = 0.05, 0.1
"""Two starts may differ by their misfit, within these limits."""
CONTRAST_FRACTION, MIN_CONTRAST = 0.3, 0.1
"""Nor may they differ by more than this fraction of the object's own variation."""
MAX_COMPLEX_RADIUS, MAX_REAL_RADIUS, EXACT_MISFIT = 1.7, 2.1, 0.01
"""In speckles. Behind a wider beam stop, starts agree on what the denoiser invents."""
MAX_NOISE, MIN_OVERSAMPLING, NOTABLE_RADIUS = 0.25, 2.5, 1.3
"""Past these, the noise, the sampling or the missing centre is named as the cause of a failure."""


class Agreement(NamedTuple):
    """How far apart the results of two independent starts are."""

    distance: float
    """The norm of their difference over their own, at the best shift, twin, piston and scale."""
    tolerance: float

    @property
    def is_reached(self) -> bool:
        """Whether the two are the same solution."""
        return self.distance <= self.tolerance


def compare_starts(level: CdiProjection, best: Tensor, other: Tensor) -> Agreement:
    """Compare two (1, 1, rows, columns) objects."""
    first, second, support = (t[0, 0].cpu().numpy() for t in (best, other, level.operator.support))
    if not (first.any() and second.any()):
        return Agreement(1.0, MIN_DISTANCE)
    distance = min(
        phase_cross_correlation(first, twin, upsample_factor=20, normalization=None)[1]
        for twin in (second, second[::-1, ::-1].conj())
    )
    contrast = first[support].std() / math.sqrt(np.mean(abs(first[support]) ** 2) + EPSILON)
    tolerance = np.clip(float(level.compute_misfit(best)), MIN_DISTANCE, MAX_DISTANCE)
    tolerance = min(tolerance, CONTRAST_FRACTION * max(contrast, MIN_CONTRAST))
    return Agreement(float(np.nan_to_num(distance, nan=1)), float(tolerance))


def assess_residual(level: CdiProjection, objects: Tensor) -> tuple[FitQuality, float]:
    """Return the quality of the residual alone, and the misfit that noise would cause."""
    misfit = float(level.compute_misfit(objects))
    noise = float(estimate_oversampled_noise(level.fidelity))
    return FitQuality.from_noise(misfit, CLIPPING_FACTOR * noise, MODEL_ERROR_TOLERANCE), noise


def assess_fit(
    level: CdiProjection,
    objects: Tensor,
    agreement: Agreement | None,
    pattern: CdiPattern,
    geometry: CdiGeometry,
) -> tuple[FitQuality, float]:
    """Like `assess_residual`, but with `agreement` and the beam stop judged too, and a cause."""
    residual, noise = assess_residual(level, objects)
    is_real, (stop_radius, gap_radius) = not objects.is_complex(), _measure_central_gaps(level)
    oversampling = math.prod(level.operator.frame_shape) / int(level.operator.support.sum())
    displacement_px = pattern.symmetry_offset_px - pattern.offset_px
    if gap_radius > NOTABLE_RADIUS and (residual.fits or gap_radius > MAX_COMPLEX_RADIUS):
        cause = (
            f"A beam stop or saturation hides the centre to a radius of {gap_radius:.1f} speckles. "
            "Use a smaller beam stop, or add a shorter exposure."
        )
    elif oversampling < MIN_OVERSAMPLING:
        cause = (
            f"The pattern is undersampled: the support covers {1 / oversampling:.0%} of the frame. "
            "Pass a tighter `support`, or move the detector further away."
        )
    elif noise > MAX_NOISE and residual.unexplained <= residual.tolerance:
        cause = "The pattern is too noisy. Expose for longer, and check `dark`."
    elif is_real and geometry.centre_px and abs(displacement_px).max() > REAL_TOLERANCE_PX:
        row, column = pattern.origin_px + pattern.symmetry_offset_px
        cause = (
            f"The pattern is symmetric about row {row:.1f}, column {column:.1f}, not about the "
            "stated centre. Correct it with `centre_px`."
        )
    elif is_real and not residual.fits and pattern.asymmetry > max(noise, residual.misfit / 2):
        cause = "The pattern is not centrosymmetric, so the object is not real. Omit `real`."
    elif geometry.support is None:
        cause = "The support was probably not found. Pass `support`, or try another `seed`."
    elif not residual.fits:
        cause = (
            "No object within the support was found for this pattern. Check that `support` is "
            "large enough and oriented like the frames, and that the frames are intensities."
        )
    else:
        cause = (
            "Independent starts disagree: the support is too loose, or the pattern too noisy or "
            "blurred. Pass a tighter `support`, "
            f"{'' if is_real else '`real` if the object is real, '}or another `seed`."
        )
    # Each further test is scaled so that its limit is the residual's tolerance.
    ratios = [agreement.distance / agreement.tolerance if agreement else 0]
    if residual.misfit > EXACT_MISFIT:
        ratios.append(stop_radius / (MAX_REAL_RADIUS if is_real else MAX_COMPLEX_RADIUS))
    unexplained = max(residual.unexplained, residual.tolerance * max(ratios))
    return residual._replace(unexplained=unexplained, cause=cause), noise


def _measure_central_gaps(level: CdiProjection) -> list[float]:
    """Return the inradius in speckles of the invalid centre: without, then with saturation."""
    if (bounds := level.fidelity.lower_bounds) is None:
        return [0, 0]
    speckle_px = np.divide(level.operator.frame_shape, level.object_shape)
    shape = np.minimum(level.operator.frame_shape, 20 * speckle_px).astype(int)
    index, radii = index_centre(shape.tolist(), bounds.device), []
    for mask in bounds & (level.fidelity.amplitudes == 0), bounds:
        gaps = np.fft.fftshift(mask[0, 0][index].cpu().numpy())
        labels, _ = ndimage.label(gaps)
        distances = ndimage.distance_transform_edt(gaps, 1 / speckle_px)
        radii.append(float(distances[labels == labels[*shape // 2]].max()))
    return radii
