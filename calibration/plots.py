"""Plots for the record, rounded to keep its file small."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from calibration.record import Plot

MAX_IMAGE_PX = 96


def plot_curves(title: str, x_label: str, curves: Mapping[str, Any], log_y: bool = False) -> Plot:
    """Create a plot of `curves`, which maps each name to x and y values."""
    points = {name: (_round_values(x), _round_values(y)) for name, (x, y) in curves.items()}
    return Plot(title=title, x_label=x_label, curves=points, log_y=log_y)


def plot_image(title: str, image: Any) -> Plot:
    """Create a plot of a (rows, columns) array or CPU tensor, decimated to `MAX_IMAGE_PX`."""
    stride = -(-max(image.shape) // MAX_IMAGE_PX)
    return Plot(title=title, picture=[_round_values(row) for row in image[::stride, ::stride]])


def _round_values(values: Any) -> list[float]:
    return [float(f"{value:.4g}") for value in np.asarray(values).ravel()]
