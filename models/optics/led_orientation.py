"""The orientations of an LED array and the orders of its frames. Imports only NumPy."""

from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

LedOrientation = Literal[
    "identity",
    "negate",
    "flip-columns",
    "flip-rows",
    "transpose",
    "anti-transpose",
    "rotate-90",
    "rotate-270",
]
ORIENTATIONS: tuple[LedOrientation, ...] = get_args(LedOrientation)
"""Each one at an even index is followed by its negative."""
_MATRICES = [[[1, 0], [0, 1]], [[1, 0], [0, -1]], [[0, 1], [1, 0]], [[0, -1], [1, 0]]]
_LATTICE_TOLERANCE = 0.25  # of the pitch


def apply_orientation(
    points: NDArray[np.float64], orientation: LedOrientation
) -> NDArray[np.float64]:
    """Return `points` (..., 2), as row and column, transformed about the optical axis."""
    index, is_negated = divmod(ORIENTATIONS.index(orientation), 2)
    return points @ np.transpose(_MATRICES[index]) * (-1) ** is_negated


def negate_orientation(orientation: LedOrientation) -> LedOrientation:
    """Return the orientation that explains the same frames with the conjugate object."""
    return ORIENTATIONS[ORIENTATIONS.index(orientation) ^ 1]


def list_frame_orders(positions: NDArray[np.float64]) -> dict[str, NDArray[np.intp]]:
    """Return, for each usual traversal of the LEDs at `positions` (LEDs, 2), each frame's LED.

    A traversal starts in the direction that `positions` does. Only a square lattice has any.
    """
    if (lattice := _compute_lattice_indices(positions)) is None:
        return {}
    fast, slow = lattice.T
    x, y = (lattice - lattice[np.linalg.norm(positions, axis=1).argmin()]).T
    ring = np.maximum(abs(x), abs(y))
    sides = [(x == ring) & (y > -ring), y == ring, x == -ring]
    arc = np.select(sides, [y, 2 * ring - x, 4 * ring - y], 6 * ring + x)
    spiral = np.lexsort((arc, ring))
    return {
        "raster": np.lexsort((fast, slow)),
        "serpentine": np.lexsort((fast * (-1) ** (slow - slow.min()), slow)),
        "spiral": spiral,
        "inward-spiral": spiral[::-1],
        "transposed-raster": np.lexsort((slow, fast)),
        "transposed-serpentine": np.lexsort((slow * (-1) ** (fast - fast.min()), fast)),
    }


def _compute_lattice_indices(positions: NDArray[np.float64]) -> NDArray[np.intp] | None:
    """Return (LEDs, 2): along the first step between neighbours, and along the first across it."""
    points = positions @ [1, 1j]
    distances = abs(points[:, None] - points)
    if not distances.any():
        return None
    pitch = np.median(np.where(distances > 0, distances, np.inf).min(axis=1))
    steps = (points[:, None] - points)[abs(distances / pitch - 1) < _LATTICE_TOLERANCE]
    moves = np.diff(points)
    first = moves[abs(abs(moves) - pitch).argmin()]
    if not steps.size or not first:
        return None
    # The fourth power maps all four directions of the lattice to one.
    basis = first * np.mean((steps / first) ** 4) ** 0.25
    coordinates = (points - points[0]) / basis
    indices = coordinates.round()
    if abs(coordinates - indices).max() > _LATTICE_TOLERANCE:
        return None
    across = indices.imag[np.flatnonzero(indices.imag)[:1]].sum()
    return np.stack([indices.real, indices.imag * np.copysign(1, across)], 1).astype(np.intp)
