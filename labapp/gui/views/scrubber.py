"""A frame selector above a plot of the file's drift and flagged frames."""

from bisect import bisect_right

import pyqtgraph as pg
from PyQt6.QtCore import Qt
from PyQt6.QtWidgets import QSlider, QWidget

from labapp.gui import theme
from labapp.gui.file_preview import FileSummary
from labapp.gui.layouts import create_column, create_row
from labapp.gui.widgets import Button, Label, NumberField

MAX_MARKER_COUNT = 1000
"""More markers would only overlap."""


class Scrubber(QWidget):
    """`slider` holds the selected frame's index."""

    def __init__(self) -> None:
        super().__init__()
        self._flagged_indices: list[int] = []
        self.slider, self.caption = QSlider(Qt.Orientation.Horizontal), Label()
        self.slider.setRange(0, 0)
        self.index_field = NumberField(0, (0, 0), "The frame index, from 0")
        tip = "Retaken, saturated, dark or resumed"
        self.next_flagged_button = Button("Next flagged", self._select_next_flagged, tip)
        self.next_flagged_button.set_disabled_reason("No file is open.")
        self._plot = plot = pg.PlotWidget(enableMenu=False)
        plot.setMinimumHeight(50)
        plot.setMaximumHeight(90)
        plot.setMouseEnabled(False, False)
        plot.setLimits(minYRange=2)
        plot.addLegend(offset=(1, 1), colCount=3)
        self.curves = [
            plot.plot(pen=colour, name=name, symbol="o", symbolSize=4, symbolPen=colour)
            for name, colour in (("power drift, %", theme.GOOD), ("shift, px", theme.CAUTION))
        ]
        self._markers = plot.plot(pen=None, name="flagged", symbol="x", symbolBrush=theme.BAD)
        self.slider.valueChanged.connect(self.index_field.setValue)
        self.index_field.valueChanged.connect(lambda index: self.slider.setValue(int(index)))
        controls = create_row(self.slider, self.index_field, self.next_flagged_button)
        self.setLayout(create_column(self.caption, controls, plot))

    def show_file(self, file: FileSummary) -> None:
        """Set the range and the plot from `file`."""
        self._flagged_indices = flagged = file.flagged_indices
        self.index_field.setMaximum(file.frame_count - 1)
        self.slider.setMaximum(file.frame_count - 1)
        self.next_flagged_button.set_disabled_reason(None if flagged else "No frame is flagged.")
        for curve, drift in zip(self.curves, file.drift[1:], strict=True):
            curve.setData(file.drift[0], drift)
        marked = flagged[:: 1 + len(flagged) // MAX_MARKER_COUNT]
        self._markers.setData(marked, [0] * len(marked))
        self._plot.setXRange(0, max(file.frame_count - 1, 1), padding=0.01)

    def _select_next_flagged(self) -> None:
        flagged = self._flagged_indices
        self.slider.setValue(flagged[bisect_right(flagged, self.slider.value()) % len(flagged)])
