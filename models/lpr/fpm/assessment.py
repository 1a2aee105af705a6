"""Whether an FPM reconstruction explains its frames, and the likeliest cause if it does not."""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor

from models.common.tensors import EPSILON, compute_energy
from models.lpr.fpm.estimate import MicroscopeEstimate
from models.lpr.fpm.frames import (
    FpmMeasurement,
    compute_mean_intensities,
    compute_noise_structure,
    compute_structure,
    count_misplaced_frames,
)
from models.lpr.fpm.tiles import TileBatch
from models.optics.fpm import to_spectrum
from models.result import FitQuality

MAX_UNEXPLAINED = 0.25
"""The fraction of the frames' structure that may remain in the residual of the worst tile."""
_MIN_TOTAL_STRUCTURE = 0.3  # in frames; keeps the ratio small for a blank field of view
_FAINT_STRUCTURE = 0.05, 0.5
"""In frames: a sample that is visible, but too faint against the noise to be reconstructed."""
_INLIER_FRACTION, _INLIER_PENALTY = 0.6, 1.25
"""The solver gives outliers little weight, so the best frames may stand for all, at a penalty."""
_MAX_PATTERN, _MIN_PATTERN = 0.17, 0.005
"""The tolerated and the detectable variance of a fixed pattern, over that of the bright field."""


class TileScores(NamedTuple):
    """Each is (tiles,). Structure is the covariance of adjacent pixels, which noise has not."""

    misfit: Tensor
    energy: Tensor
    structure: Tensor
    """Of the measured frames, in units of a frame without noise."""
    unexplained: Tensor
    """The fraction of that structure in the residual."""
    bright_unexplained: Tensor
    """Likewise, of the best-fitting bright-field frames."""
    dark_unexplained: Tensor
    """Likewise in dark field."""
    outlier_count: Tensor
    """Of the frames that keep more than half of their structure in the residual."""
    pattern_variance: Tensor
    """Of the error in intensity that the dark-field frames share."""
    bright_variance: Tensor
    """The median, of the bright-field intensities."""

    @classmethod
    def from_batches(cls, batches: list[Self]) -> Self:
        """Concatenate `batches` in host memory."""
        return cls(*(torch.cat(parts).cpu() for parts in zip(*batches, strict=True)))

    def compute_residuals(self) -> Tensor:
        """Return `unexplained`, or less if only a minority of the frames causes it."""
        inliers = self.bright_unexplained.maximum(self.dark_unexplained)
        return self.unexplained.minimum(_INLIER_PENALTY * inliers)

    def list_notes(self) -> list[str]:
        """Return a warning if the tiles fit only because their outliers count less."""
        if not self.compute_residuals().max() <= MAX_UNEXPLAINED < self.unexplained.max():
            return []
        return ["Some frames fit poorly and have little weight; check for missing frames."]


def assess_tiles(tiles: TileBatch, estimate: MicroscopeEstimate, objects: Tensor) -> TileScores:
    """Compare the frames with those of `objects`, without synchronising."""
    operator, spectra = estimate.create_operator(tiles), to_spectrum(objects * tiles.wavefront)
    squared_error, is_dark = torch.zeros_like(tiles.fidelity.energy), ~tiles.is_bright
    residual, measured, contrast, own = squared_error.new_zeros(4, *estimate.variances.shape)
    shared = torch.zeros_like(tiles.amplitudes[:, 0])
    for leds in tiles.led_chunks:
        intensities = operator.integrate_pixels(operator.forward(spectra, leds))
        predicted = estimate.predict_amplitudes(intensities, leds)
        error, amplitudes = tiles.fidelity.compute_error(predicted, leds), tiles.amplitudes[:, leds]
        variances = amplitudes.var(dim=(2, 3)) + 1e-12
        squared_error += compute_energy(error)
        residual[:, leds] = compute_structure(error) / variances
        measured[:, leds] = compute_structure(amplitudes) / variances
        contrast[:, leds] = amplitudes.square().var(dim=(2, 3))
        excess = predicted.add_(amplitudes).mul_(error).mul_(is_dark[:, leds, None, None])
        own[:, leds] = excess.var(dim=(2, 3))
        shared += excess.sum(1)
    # Frames are weighted by their fraction of structure, which excludes those of pure noise.
    weights = (measured - compute_noise_structure(tiles.frame_shape)).clamp(min=0)
    residual, measured, dark_count = residual * weights, measured * weights, is_dark.sum(1)
    return TileScores(
        tiles.fidelity.compute_misfit(squared_error).flatten(),
        tiles.fidelity.energy.flatten(),
        measured.sum(1),
        residual.sum(1) / (measured.sum(1) + _MIN_TOTAL_STRUCTURE),
        _compute_inlier_ratio(residual * tiles.is_bright, measured * tiles.is_bright),
        _compute_inlier_ratio(residual * is_dark, measured * is_dark),
        ((residual > measured / 2) & (weights > 0.2)).sum(1),
        (shared.var(dim=(1, 2)) - own.sum(1)) / (dark_count * (dark_count - 1)).clamp(min=1),
        tiles.compute_bright_median(contrast)[:, 0],
    )


def _compute_inlier_ratio(residual: Tensor, measured: Tensor) -> Tensor:
    """Return the ratio (tiles,) of the sums over the frames (tiles, LEDs) where it is lowest."""
    order = (residual / (measured + EPSILON)).argsort()
    residual, measured = residual.gather(1, order), measured.gather(1, order)
    is_inlier = measured.cumsum(1) - measured / 2 <= _INLIER_FRACTION * measured.sum(1, True)
    return (residual * is_inlier).sum(1) / ((measured * is_inlier).sum(1) + 0.1)


def judge_fit(measurement: FpmMeasurement, scores: TileScores, is_oriented: bool) -> FitQuality:
    """Combine the `scores` of all tiles, the central one first.

    `is_oriented` says that the user fixed the LED table's orientation.
    """
    misfit = math.sqrt((scores.misfit**2 * scores.energy).sum() / scores.energy.sum())
    residuals = scores.compute_residuals()
    pattern = float(scores.pattern_variance.sum() / (scores.bright_variance.sum() + EPSILON))
    is_faint = _FAINT_STRUCTURE[0] < float(scores.structure.max()) < _FAINT_STRUCTURE[1]
    excess = max(pattern / _MAX_PATTERN, 1.2 * is_faint)
    unexplained = max(float(residuals.max()), min(excess * MAX_UNEXPLAINED, 1))

    means = compute_mean_intensities(measurement)
    saturated = (measurement.frames[0, means.argmax()] >= measurement.saturation_counts).mean()
    misplaced_count = count_misplaced_frames(measurement.geometry, means)
    is_bright_explained = scores.bright_unexplained.max() < MAX_UNEXPLAINED / 3
    if saturated > 0.5:
        cause = f"{saturated:.0%} of the brightest frame is saturated. Shorten the exposure."
    elif is_bright_explained and pattern > _MIN_PATTERN and not misplaced_count:
        cause = (
            "The dark-field frames share a pattern that the sample does not cause. Give a frame "
            "without light as `dark`, and check that the counts are linear, with no gamma."
        )
    elif scores.structure.max() < _FAINT_STRUCTURE[1]:
        cause = "The frames are mostly noise. Lengthen the exposure, or use brighter LEDs."
    elif misplaced_count:
        cause = (
            f"The brightness of {misplaced_count} of the frames contradicts the LED table. Check "
            "for missing or misordered frames, then the exposures, `na` and the LEDs' distance."
        )
    elif is_oriented:
        cause = "`led_orientation` may be wrong. Omit it, also in the profile, to have it searched."
    elif len(residuals) > 1 and residuals[0] < MAX_UNEXPLAINED / 2:
        cause = (
            "Only the centre of the field of view fits. Check `led_distance_mm`, then try the "
            "opposite `led_orientation`."
        )
    elif is_bright_explained:
        cause = (
            "Only the bright-field frames fit. Check the order and the exposures of the dark-field "
            "frames, and that the counts are linear, with no gamma."
        )
    else:
        cause = (
            "The frames disagree in every usual orientation and order. Check that the sample is "
            "thin and did not move, and that the LED table lists the frames in their order."
        )
    return FitQuality(misfit, unexplained, MAX_UNEXPLAINED, cause)
