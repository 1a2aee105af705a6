"""A figure of a few frames or objects, each with a colour bar and a scale bar."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import SymLogNorm
from matplotlib.figure import Figure
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from labapp.export.figures import PANEL_INCHES, draw_image, round_length
from labapp.export.source import ExportSource
from labapp.storage import layout
from labapp.storage.atomic_write import OutputFile

MAX_ROWS, MAX_FILE_BYTES = 4, 5_000_000
PANELS = {
    layout.OBJECT_PHASE: ("Object, rad", "viridis"),
    layout.PATTERNS: ("Pattern, grey level", "gray"),
    layout.FRAMES: ("Frame, counts", "inferno"),
    "colour": ("Colour", "gray"),
    "phase": ("Phase, rad", "viridis"),
    "amplitude": ("Amplitude", "gray"),
}


def write_file(source: ExportSource, output: OutputFile) -> None:
    """Draw up to `MAX_ROWS` evenly spaced frames or objects."""
    names = [name for name in PANELS if name in source.stacks]
    rows = np.linspace(0, len(source) - 1, min(MAX_ROWS, len(source))).round().astype(int)
    size = (PANEL_INCHES * 1.3 * len(names), PANEL_INCHES * len(rows) + 0.4)
    figure = Figure(size, layout="constrained")
    figure.suptitle(source.title, parse_math=False)
    for row, row_axes in zip(
        rows, figure.subplots(len(rows), len(names), squeeze=False), strict=True
    ):
        for name, axes in zip(names, row_axes, strict=True):
            draw_panel(axes, source, name, source.columns["index"][row])
    with output.write(MAX_FILE_BYTES) as path:
        figure.savefig(path, format="png", dpi=200, metadata={"Title": source.title})


def draw_panel(axes: Axes, source: ExportSource, name: str, index: int) -> None:
    """Draw row `index` of the stack `name`, with a colour bar and a scale bar."""
    image, (title, colour_map) = source.stacks[name].read_row(index), PANELS[name]
    draw_image(axes, image, f"{title} ({index})", colour_map)
    if name == layout.FRAMES and layout.PATTERNS in source.stacks:  # diffraction spans decades
        axes.images[0].set_norm(SymLogNorm(10, vmin=0, vmax=max(image.max(), 10)))
    pixel_um = source.pixel_um.get(name)
    length = round_length(image.shape[1] * (pixel_um or 1) / 3)
    metric = f"{length / 1000:g} mm" if length >= 1000 else f"{length:g} µm"
    label, length_px = (metric, length / pixel_um) if pixel_um else (f"{length:g} pixels", length)
    style = {"loc": "lower right", "pad": 0.25, "size_vertical": math.ceil(len(image) / 100)}
    bar = AnchoredSizeBar(axes.transData, length_px, label, **style)
    bar.patch.set(alpha=0.8, linewidth=0)
    axes.add_artist(bar)
