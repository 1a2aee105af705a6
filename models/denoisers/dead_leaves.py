"""Synthetic images with the edges and scales of photographs: occluding random shapes."""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

LEAVES_PER_PIXEL = 0.006
STRIPED_FRACTION = 0.2


def draw_dead_leaves(side: int, rng: np.random.Generator) -> NDArray[np.float32]:
    """Return a (side, side) image in 0..1 of shaded or striped ellipses and rectangles."""
    canvas_px = 2 * side  # drawn at twice the size, so that edges fall between pixels
    canvas = np.full((canvas_px, canvas_px), rng.random(), np.float32)
    min_radius, contrast = rng.uniform(4, 24), rng.uniform(0.1, 0.3)
    for _ in range(round(LEAVES_PER_PIXEL * canvas_px**2 * (8 / min_radius) ** 2)):
        # Radii with a density of r^-3 make the image look alike at every scale.
        radius = min(min_radius / np.sqrt(1 - rng.random()), canvas_px / 3)
        _draw_leaf(canvas, radius, contrast, rng)
    return gaussian_filter(canvas, rng.uniform(0.7, 1.8))[::2, ::2].clip(0, 1)


def _draw_leaf(
    canvas: NDArray[np.float32], radius: float, contrast: float, rng: np.random.Generator
) -> None:
    centre, extent = rng.integers(len(canvas), size=2), int(1.42 * radius)
    box = [slice(max(at - extent, 0), min(at + extent + 1, len(canvas))) for at in centre]
    y, x = (np.arange(s.start, s.stop) - at for s, at in zip(box, centre, strict=True))
    rotated = (y[:, None] + 1j * x) * (np.exp(2j * np.pi * rng.random()) / radius)
    u, v = rotated.real, rotated.imag / rng.uniform(0.2, 1) ** 2
    inside = (np.hypot(u, v) if rng.random() < 0.5 else np.maximum(abs(u), abs(v))) < 1
    u, v = u[inside], v[inside]
    grey = 0.5 + contrast * (rng.normal() + 0.2 * (rng.normal() * u + rng.normal() * v))
    if rng.random() < STRIPED_FRACTION:
        cycles = radius / rng.uniform(5, 20) * (u + 0.05 * rng.normal() * v**2)
        grey += rng.uniform(0, contrast) * np.sin(2 * np.pi * cycles)
    canvas[tuple(box)][inside] = grey
