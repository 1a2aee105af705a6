"""The microscope's live view: the bright field with the ROI on it, and the ROI's phase."""

import pyqtgraph as pg
from PyQt6.QtCore import QRectF, pyqtSignal
from PyQt6.QtWidgets import QWidget

from drivers.camera import Roi
from labapp.alignment.live_dpc import LiveDpcImage
from labapp.gui import theme
from labapp.gui.layouts import create_column, create_row
from labapp.gui.views.image import ImageView
from labapp.gui.widgets import Label
from labapp.plan import MIN_FRAME_PX


class LiveDpcViews(QWidget):
    """On the full sensor, the ROI's outline can be dragged, and resized by its corner."""

    region_chosen = pyqtSignal(int, int, int)
    """The ROI's side, and its offset from the optical axis in rows and columns."""

    def __init__(self) -> None:
        super().__init__()
        self.bright_field = ImageView("Bright field, counts", "grey")
        self.bright_field.image_item.setAutoDownsample(True)  # A whole sensor would alias.
        self.phase, self.focus_label = ImageView("Phase, rad", "viridis"), Label()
        pens = {"pen": pg.mkPen(theme.CAUTION, width=2), "handlePen": pg.mkPen(theme.CAUTION)}
        self.outline = pg.RectROI((0, 0), 1, aspectLocked=True, rotatable=False, **pens)
        self.outline.sigRegionChangeFinished.connect(self._emit_region)
        self.outline.hide()
        self.bright_field.view_box.addItem(self.outline, ignoreBounds=True)
        self._region, self._axis_px = Roi(0, 0, 0, 0), (0, 0)
        images = create_row(self.bright_field, self.phase, stretch=[1, 1])
        self.setLayout(create_column(images, self.focus_label, stretch=[1]))

    def clear_images(self) -> None:
        """Remove the last live image."""
        for view in (self.bright_field, self.phase):
            view.show_image(None)
        self.outline.hide()
        self.focus_label.set_message("Starting the live view.", theme.DIM)

    def show_latest(self, latest: LiveDpcImage) -> None:
        """Show the images and the defocus, and move the outline if the ROI has changed."""
        caption = "simulated, " * latest.simulated + f"{latest.exposure_s * 1e3:.3g} ms"
        self.bright_field.show_autoscaled(latest.bright_field, caption)
        (rows, columns), region = latest.bright_field.shape, latest.region
        self.outline.setVisible((rows, columns) != region[2:])
        self.outline.maxBounds, self._axis_px = QRectF(0, 0, columns, rows), latest.axis_px
        if region != self._region:
            self._region = region
            self.outline.setPos((region.left, region.top), finish=False)
            self.outline.setSize(region.rows, finish=False)
        if latest.phase is None:
            self.phase.show_image(None)
        else:
            self.phase.show_autoscaled(latest.phase)
            self.phase.show_scale_bar(latest.pixel_m)
        focus = "" if latest.defocus_m is None else f"Defocus {latest.defocus_m * 1e6:+.1f} µm. "
        text = focus + latest.warning or "No sample in the ROI."
        self.focus_label.set_message(text, theme.CAUTION if text != focus else theme.TEXT)

    def _emit_region(self) -> None:
        bounds, position = self.outline.maxBounds, self.outline.pos()
        side_px = max(round(min(self.outline.size())), MIN_FRAME_PX)
        top = min(round(position.y()), round(bounds.height()) - side_px)
        left = min(round(position.x()), round(bounds.width()) - side_px)
        self.outline.setPos((left, top), finish=False)
        self.outline.setSize(side_px, finish=False)
        row, column = self._axis_px
        self.region_chosen.emit(side_px, top + side_px // 2 - row, left + side_px // 2 - column)
