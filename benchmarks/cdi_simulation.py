"""Small CDI patterns with wrong geometry and sensor defects. Shares no code with the solvers."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, signal

SUBSAMPLES = 2
"""Objects are drawn on a finer grid than the solver's, so the pattern is not periodic."""
OBJECT_TYPES = "declared real", "real", "complex"
SOLVABLE_FLAWS = (
    "none",
    "off centre",
    "off centre, beam stop",
    "unshifted",
    "black level",
    "saturated",
    "hot pixels",
    "dead pixels",
    "NaN pixels",
    "unmarked beam stop",
    "off centre, black level, saturated, hot pixels, dead pixels",
    "no support",
)
SEVERE_FLAWS = (
    "loose support",
    "small support",
    "wrong support",
    "undersampled",
    "wide beam stop",
    "few photons",
    "blurred",
    "square root",
    "not real",
)


@dataclass(frozen=True)
class CdiCase:
    frame: NDArray
    support: NDArray | None
    valid: NDArray | None
    is_real: bool
    """Whether the solver is told that the object is real."""
    truth: NDArray
    centre_px: NDArray
    dark_counts: float
    saturation_counts: float | None
    defects: NDArray
    """True at hot and dead pixels."""


def simulate_case(flaws: str, object_type: str, seed: int) -> CdiCase:
    """Return a random case with the comma-separated `flaws`."""
    rng, names = np.random.default_rng(seed), flaws.split(", ")
    side = int(rng.integers(22, 31))
    ratio = rng.uniform(1.05, 1.25, 2) if "undersampled" in names else rng.uniform(2.1, 3, 2)
    shape = np.round(side * ratio).astype(int)
    range_rad = 4 if "not real" in names else rng.uniform(0.8, 2) * (object_type == "complex")
    fine = _draw_object(side * SUBSAMPLES, range_rad, rng)
    truth = fine.reshape(side, SUBSAMPLES, side, SUBSAMPLES).mean((1, 3))
    centre = shape // 2 + rng.uniform(-6, 6, 2) * ("off centre" in names)
    y, x = (np.arange(count) - index for count, index in zip(shape, centre, strict=True))
    positions = np.arange(len(fine)) / SUBSAMPLES
    left, right = (np.exp(-2j * np.pi * np.outer(k, positions) / len(k)) for k in (y, x))
    intensity = abs(left @ fine @ right.T) ** 2
    if "blurred" in names:
        intensity = ndimage.gaussian_filter(intensity, rng.uniform(1, 2))
    peak = rng.uniform(3, 10) if "few photons" in names else 10 ** rng.uniform(4, 5.3)
    frame = rng.poisson(4 * peak * intensity / intensity.max()) / 4 + rng.normal(0, 1, shape)
    dark = rng.uniform(20, 2000) * ("black level" in names)
    frame = (frame + dark).round().clip(0)
    saturation = round(dark + peak * rng.uniform(0.05, 0.4)) if "saturated" in names else None
    defects, valid = np.zeros(shape, bool), None
    if "hot pixels" in names:
        defects = rng.random(shape) < 0.003
        frame[defects] += peak * 10 ** rng.uniform(-2, 0, defects.sum())
    if "dead pixels" in names:
        dead = rng.random(shape) < 0.01
        dead[*np.round(centre + rng.uniform(-2, 2, 2)).astype(int)] = True
        frame[dead], defects = 0, defects | dead
    if "beam stop" in flaws:
        radius_px = ratio.mean() * (rng.uniform(2.5, 4) if "wide" in flaws else rng.uniform(0.6, 1))
        valid = np.hypot(y[:, None] + rng.uniform(-0.5, 0.5), x) > radius_px
        frame[~valid] = 0
    if "NaN pixels" in names:
        valid = rng.random(shape) > 0.02
        frame[~valid] = np.nan
    frame = np.sqrt(frame) if "square root" in names else frame.clip(max=saturation or np.inf)
    if "unshifted" in names:
        frame, centre = np.fft.ifftshift(frame), np.zeros(2)
    return CdiCase(
        frame,
        _create_support(truth, shape, names),
        None if "unmarked" in flaws else valid,
        object_type == "declared real" or "not real" in names,
        truth,
        centre,
        dark,
        saturation,
        defects,
    )


def correlate_fields(field: NDArray, truth: NDArray) -> float:
    """Return Pearson's correlation inside the object, at the best shift, twin and piston.

    The means are removed, so a featureless result with the right outline scores zero.
    """
    scores, inside = [], ndimage.binary_erosion(truth != 0)
    for candidate in field, field[::-1, ::-1].conj():
        padded = np.pad(candidate, [(side, side) for side in truth.shape])
        overlap = abs(signal.correlate(padded, truth, "valid"))
        row, column = np.unravel_index(overlap.argmax(), overlap.shape)
        window = padded[row : row + truth.shape[0], column : column + truth.shape[1]]
        scores.append(abs(np.corrcoef(window[inside], truth[inside])[0, 1]))
    return float(np.nan_to_num(scores).max())


def _draw_object(side: int, range_rad: float, rng: np.random.Generator) -> NDArray:
    """Overlapping discs, in a square with up to three corners cut off."""
    y, x = np.indices((side, side)) / side
    textures = np.full((2, side, side), 0.5)
    for texture in textures:
        for row, column, radius, value in rng.random((30, 4)):
            texture[np.hypot(y - row, x - column) < 0.06 + 0.16 * radius] = value
    cuts = rng.uniform([0.3, 0, 0], [0.6, 0.3, 0.5])
    outline = (y + x >= cuts[0]) & (y + 1 - x >= cuts[1]) & (2 - 2 * y + x >= cuts[2])
    field = (0.2 + 0.8 * textures[0]) * np.exp(1j * range_rad * textures[1])
    return ndimage.gaussian_filter(field, 0.5 * SUBSAMPLES) * outline


def _create_support(truth: NDArray, shape: NDArray, flaws: list[str]) -> NDArray | None:
    if "no support" in flaws:
        return None
    support = truth != 0
    if "loose support" in flaws:
        support = np.ones(np.add(truth.shape, 8), bool)
    if "small support" in flaws:
        support = ndimage.binary_erosion(support, iterations=len(truth) // 6)
    if "wrong support" in flaws:
        support = ndimage.zoom(support, (1.4, 0.65), order=0)
    return np.pad(support, [(0, extra) for extra in shape - support.shape])
