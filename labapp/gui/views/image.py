"""Images with a title, a caption and a colour bar."""

import math

import numpy as np
import pyqtgraph as pg
from PyQt6.QtCore import Qt
from PyQt6.QtWidgets import QGraphicsRectItem, QSizePolicy, QWidget

from labapp.gui import theme
from labapp.gui.layouts import create_column, create_row
from labapp.gui.widgets import Label
from models.measurement import Array
from models.optics.sensor import get_saturation_counts

Ticks = dict[float, str]
UNIT_TICKS: Ticks = {0: "0", 1: "1"}
PHASE_TICKS: Ticks = {-math.pi: "-π", 0: "0", math.pi: "π"}
INITIAL_ZOOM_PX = 320


class ImageView(QWidget):
    """The outermost ticks set the colour scale. A zoom persists until the image's shape changes."""

    def __init__(self, title: str, colour_map: str, ticks: Ticks = UNIT_TICKS) -> None:
        super().__init__()
        self.caption = Label(wraps=False)
        self.caption.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.caption.setAlignment(Qt.AlignmentFlag.AlignRight)
        canvas = pg.GraphicsLayoutWidget()
        canvas.setMinimumSize(120, 70)
        canvas.ci.setContentsMargins(0, 0, 0, 0)
        self.view_box = canvas.addViewBox(lockAspect=True, invertY=True, enableMenu=False)
        self.view_box.setBackgroundColor(theme.FIELD)
        is_grey = colour_map == "grey"
        colours = pg.ColorMap(None, ["k", "w"]) if is_grey else pg.colormap.get(colour_map)
        self.image_item = pg.ImageItem(colorMap=colours)
        self.view_box.addItem(self.image_item)
        self._colour_bar = pg.ColorBarItem(width=10, colorMap=colours, interactive=False)
        self._colour_bar.axis.setWidth(42)
        self._colour_bar.layout.setContentsMargins(0, 8, 0, 8)
        canvas.addItem(self._colour_bar)
        self._set_ticks(ticks)
        self.scale_bar: pg.ScaleBar | None = None
        self.title = Label(title, wraps=False)
        heading = create_row(self.title, self.caption, stretch=[0, 1])
        heading.setContentsMargins(0, 0, 58, 0)
        self.setLayout(create_column(heading, canvas))

    def show_image(self, image: Array | None, caption: str = "") -> None:
        """Show a (rows, columns) or 8-bit (rows, columns, 3) `image`, or nothing for None."""
        self.caption.set_message(caption, theme.DIM)
        is_rgb = image is not None and image.ndim == 3
        self._colour_bar.setOpacity(not is_rgb)  # Hiding it would resize the image.
        if image is None:
            self.image_item.clear()
            self.show_scale_bar(None)
            return
        previous = self.image_item.image
        self.image_item.setImage(image, levels=(0, 255) if is_rgb else self._levels)
        if previous is None or previous.shape[:2] != image.shape[:2]:
            self._reset_zoom(*image.shape[:2])

    def show_autoscaled(self, image: Array, caption: str = "") -> None:
        """Show `image` with the colour scale fitted to its 0.2 and 99.8 percentiles."""
        step = 1 + max(image.shape) // 256
        low, high = np.nanquantile(image[::step, ::step], (0.002, 0.998)).tolist()
        self._set_ticks({value: _format_tick(value) for value in (low, max(high, low + 1e-6))})
        self.show_image(image, caption)

    def show_scale_bar(self, pixel_m: float | None) -> None:
        """Draw a bar of about a fifth of the image's width, or remove it for None."""
        if self.scale_bar:
            self.view_box.scene().removeItem(self.scale_bar)
            self.scale_bar = None
        if pixel_m:
            from labapp.export.figures import round_length  # imports Matplotlib

            length_m = round_length(self.image_item.width() * pixel_m / 5)
            pen = pg.mkPen("k", width=2)
            self.scale_bar = bar = pg.ScaleBar(length_m / pixel_m, 7, "w", pen, offset=(-14, -10))
            bar.text.setText(pg.siFormat(length_m, suffix="m"), "w")
            bar.text.fill = pg.mkBrush(theme.FIELD)
            bar.setParentItem(self.view_box)

    def _set_ticks(self, ticks: Ticks) -> None:
        self._levels = min(ticks), max(ticks)
        self._colour_bar.setLevels(self._levels)
        self._colour_bar.axis.setTicks([list(ticks.items())])

    def _reset_zoom(self, rows: int, columns: int) -> None:
        self.view_box.setRange(xRange=(0, columns), yRange=(0, rows), padding=0)


def _format_tick(value: float) -> str:
    """The colour bar omits a label of more than five characters."""
    text = f"{value:.2g}"
    precision = 2 if -100 < value < 0 else 3
    return text if len(text) <= 5 else pg.siFormat(value, space=False, precision=precision)


class CameraView(ImageView):
    """Counts on a log scale, with saturated pixels in red and the network's crop outlined."""

    def __init__(self) -> None:
        super().__init__("Camera, counts", "grey", {0: "", 1: ""})
        self._full_scale, self._zoom_px = 0, float(INITIAL_ZOOM_PX)
        colours = np.arange(256, dtype=np.uint8)[:, None].repeat(3, axis=1)
        colours[-1] = pg.mkColor(theme.BAD).getRgb()[:3]
        self.image_item.setLookupTable(colours)
        self.crop_outline = QGraphicsRectItem()
        self.crop_outline.setPen(pg.mkPen(theme.CAUTION))
        self.view_box.addItem(self.crop_outline)
        self.show_crop(None)

    def convert_to_levels(self, counts: Array) -> Array:
        """Return 8-bit display levels, which draw faster than counts; 255 is saturated."""
        return self._level_lut.take(counts.astype(np.int32), mode="clip")

    def show_counts(
        self, counts: Array, exposure_s: float | None, full_scale: int, simulated: bool = False
    ) -> None:
        """Show a (rows, columns) frame, captioned with its exposure and its saturation."""
        if full_scale != self._full_scale:
            self._set_full_scale(full_scale)
        levels = self.convert_to_levels(counts)
        caption = "simulated, " * simulated + (f"{exposure_s * 1e3:.3g} ms, " if exposure_s else "")
        self.show_image(levels, f"{caption}{np.count_nonzero(levels == 255)} px saturated")

    def set_frame_scale(self, frame_scale: float) -> None:
        """Scale the initial zoom by a `FourierGeometry.frame_scale`."""
        previous_px, self._zoom_px = self._zoom_px, INITIAL_ZOOM_PX * frame_scale
        if self._zoom_px != previous_px and self.image_item.image is not None:
            self._reset_zoom(*self.image_item.image.shape)

    def show_crop(self, crop_px: int | None) -> None:
        """Outline the central `crop_px` square, or nothing for None."""
        self.crop_outline.setVisible(bool(crop_px))
        if crop_px:
            self.crop_outline.setRect(-(crop_px // 2), -(crop_px // 2), crop_px, crop_px)

    def _set_full_scale(self, full_scale: int) -> None:
        ticks = [0, *(n for n in (10, 100, 1000, 10_000) if 2 * n < full_scale), full_scale]
        self._set_ticks({math.log1p(n): str(n) if n < 1e4 else f"{n // 1000}k" for n in ticks})
        self._full_scale, self._levels = full_scale, (0, 255)
        levels = np.log1p(np.arange(get_saturation_counts(full_scale))) / math.log1p(full_scale)
        self._level_lut = np.append((254 * levels).round(), 255).astype(np.uint8)

    def _reset_zoom(self, rows: int, columns: int) -> None:
        x, y, half = columns // 2, rows // 2, min(self._zoom_px, rows, columns) / 2
        self.crop_outline.setPos(x, y)
        self.view_box.setRange(xRange=(x - half, x + half), yRange=(y - half, y + half), padding=0)
