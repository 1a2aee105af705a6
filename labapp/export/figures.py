"""Figures for both the window and files. None needs a display."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.typing import NDArray

from calibration.record import Plot
from labapp.storage.atomic_write import OutputFile
from labapp.surrogates import escape_surrogates
from models.common.errors import InputError

PANEL_INCHES = 3.0
FORMATS = ("png", "pdf", "svg", "svgz", "eps", "ps", "jpg", "jpeg", "tif", "tiff", "webp", "gif")


def round_length(max_length: float) -> float:
    """Round `max_length` down to 1, 2 or 5 times a power of ten, for a scale bar."""
    unit = 10.0 ** math.floor(math.log10(max_length))
    return unit * max(digit for digit in (1, 2, 5) if digit * unit <= max_length * 1.001)


def get_format(path: Path) -> str:
    """Return the format that the suffix of `path` names. Call it before the work, to validate."""
    file_format = path.suffix[1:].lower() or "png"
    if file_format not in FORMATS:
        raise InputError(f"The suffix of the figure {path} must be one of {', '.join(FORMATS)}.")
    return file_format


def save_figure(figure: Figure, output: OutputFile) -> None:
    """Write `figure` in the format that the output's suffix names."""
    for text in figure.findobj(Text):  # fonts reject the surrogate escapes of file names
        text.set_text(escape_surrogates(text.get_text()))
    with output.write() as temporary_path:
        figure.savefig(temporary_path, format=get_format(output.path), dpi=120)


def create_plot_grid(rows: Mapping[str, Sequence[Plot]], title: str = "") -> Figure:
    """Return a figure with one row of plots under each heading."""
    columns = max(map(len, rows.values()))
    figure = Figure((PANEL_INCHES * 1.15 * columns, PANEL_INCHES * len(rows)), layout="constrained")
    figure.suptitle(title, parse_math=False)
    subfigures = figure.subfigures(len(rows), squeeze=False)[:, 0]
    for subfigure, (heading, plots) in zip(subfigures, rows.items(), strict=True):
        subfigure.suptitle(heading, x=0.01, ha="left", weight="bold", parse_math=False)
        for position, plot in enumerate(plots, 1):
            draw_plot(subfigure.add_subplot(1, columns, position), plot)
    return figure


def draw_plot(axes: Axes, plot: Plot) -> None:
    """Draw a calibration step's image or curves."""
    if plot.picture:
        draw_image(axes, plot.picture, plot.title)
        return
    axes.set(title=plot.title, xlabel=plot.x_label, yscale="log" if plot.log_y else "linear")
    for name, (x, y) in plot.curves.items():
        axes.plot(x, y, "." if name.startswith("measured") else "-", label=name)
    if len(plot.curves) > 1:
        axes.legend(fontsize="small")


def draw_image(
    axes: Axes,
    image: NDArray[Any] | list[list[float]],
    title: str,
    colour_map: str = "viridis",
    span: tuple[float, float] | None = None,
) -> None:
    """Draw a (rows, columns) `image` with a colour bar over the range `span`."""
    axes.set_title(title, fontsize="medium", parse_math=False)
    axes.set_axis_off()
    bar = axes.figure.colorbar(axes.imshow(image, colour_map, clim=span), shrink=0.8)
    bar.ax.set_visible(np.ndim(image) == 2)  # An RGB image has no scale.


def create_comparison(
    examples: Mapping[str, Sequence[NDArray[Any]]],
    psnrs_db: Mapping[str, Sequence[float]],
    title: str,
) -> Figure:
    """Return each method's example phases in radians, beside a box plot of its PSNRs."""
    rows, widths = len(next(iter(examples.values()))), (2.4 * len(examples), 3.5)
    figure = Figure((sum(widths), 2.1 * rows + 0.8), layout="constrained")
    figure.suptitle(title, parse_math=False)
    [[images, scores]] = figure.subfigures(1, 2, squeeze=False, width_ratios=widths)
    grid = images.subplots(rows, len(examples), squeeze=False)
    for column, (name, phases) in zip(grid.T, examples.items(), strict=True):
        for row, (axes, phase) in enumerate(zip(column, phases, strict=True)):
            draw_image(axes, phase, "" if row else f"{name}, rad", span=(-math.pi, math.pi))
    axes = scores.add_subplot(ylabel="PSNR, dB")
    axes.boxplot(list(psnrs_db.values()), tick_labels=list(psnrs_db))
    axes.tick_params(axis="x", labelrotation=30)
    return figure
