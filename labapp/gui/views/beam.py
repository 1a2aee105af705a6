"""The live camera frame and the beam's measurements, in large type."""

import time
from collections import deque

import numpy as np
import pyqtgraph as pg
from PyQt6.QtCore import Qt
from PyQt6.QtWidgets import QSizePolicy, QWidget

from labapp.alignment.loop import FRAME_RATE_HZ, AlignmentFrame
from labapp.gui import theme
from labapp.gui.layouts import create_column, create_row
from labapp.gui.views.image import CameraView
from labapp.gui.widgets import Label

HISTORY_S = 60
BIN_COUNT = 128
PROFILE_PENS = {"y": theme.CAUTION, "x": theme.GOOD}
AXIS_LABELS = ("counts", "px from the axis"), ("pixels", "counts"), ("counts/ms", "seconds")


class BeamViews(QWidget):
    """The centroid, FWHM and power, with line profiles, a histogram and the power's history."""

    def __init__(self) -> None:
        super().__init__()
        self.camera, self._readouts = CameraView(), create_row()
        titles = "Centroid from the axis: y, x", "FWHM: y, x", "Power"
        self.centroid, self.fwhm, self.power = map(self._add_readout, titles)
        pen = pg.mkPen(theme.GOOD, style=Qt.PenStyle.DashLine)
        self._crosshair = [pg.InfiniteLine(angle=angle, pen=pen) for angle in (0, 90)]
        self._marker = pg.ScatterPlotItem(symbol="+", size=18, pen=None, brush=theme.CAUTION)
        for item in (*self._crosshair, self._marker):
            self.camera.view_box.addItem(item, ignoreBounds=True)
        plots = pg.GraphicsLayoutWidget()
        plots.ci.setContentsMargins(0, 0, 0, 0)
        profiles, histogram, power = (
            plots.addPlot(row, 0, labels={"left": left, "bottom": bottom}, enableMenu=False)
            for row, (left, bottom) in enumerate(AXIS_LABELS)
        )
        profiles.addLegend(offset=(-1, 1), verSpacing=-8)
        profiles.setXRange(-100, 100)
        histogram.setLogMode(y=True)
        self.profiles = [profiles.plot(pen=pen, name=name) for name, pen in PROFILE_PENS.items()]
        self.histogram = histogram.plot(pen=theme.TEXT, stepMode="center")
        self.history = power.plot(pen=theme.GOOD)
        self._power_samples = deque[tuple[float, float]](maxlen=HISTORY_S * FRAME_RATE_HZ)
        views = create_row(self.camera, plots, stretch=[3, 2])
        self.setLayout(create_column(self._readouts, views, stretch=[0, 1]))

    def show_frame(self, latest: AlignmentFrame) -> None:
        """Update every view and readout from `latest`."""
        frame, spot, full_scale = latest.frame, latest.spot, latest.full_scale
        self.camera.show_counts(frame.counts, frame.exposure_s, full_scale, latest.simulated)
        for axis, (profile, axis_px) in enumerate(zip(spot.profiles, latest.axis_px, strict=True)):
            self._crosshair[axis].setValue(axis_px + 0.5)
            self.profiles[axis].setData(np.arange(len(profile)) - axis_px, profile)
        self._marker.setData(pos=[np.add(spot.centroid_px[::-1], 0.5)])
        self._marker.setVisible(spot.is_detected)
        if spot.is_detected:
            y, x = np.subtract(spot.centroid_px, latest.axis_px)
            self.centroid.set_message(f"{y:+.1f}, {x:+.1f} px")
            self.fwhm.set_message("{:.1f}, {:.1f} px".format(*spot.width_px))
        else:
            self.centroid.set_message("no signal", theme.BAD)
            self.fwhm.clear()
        self.power.set_message(pg.siFormat(spot.counts_per_ms, suffix="/ms"))
        bin_width = full_scale // BIN_COUNT + 1
        bins = frame.counts.clip(max=full_scale).ravel() // bin_width
        edges = bin_width * np.arange(BIN_COUNT + 1)
        self.histogram.setData(edges, np.bincount(bins, minlength=BIN_COUNT).clip(0.5))
        self._power_samples.append((now := time.perf_counter(), spot.counts_per_ms))
        times, powers = np.array(self._power_samples).T
        is_recent = times > now - HISTORY_S
        self.history.setData(times[is_recent] - now, powers[is_recent])

    def _add_readout(self, title: str) -> Label:
        label = Label("…", wraps=False)
        font = label.font()
        font.setPointSize(22)
        label.setFont(font)
        label.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self._readouts.addLayout(create_column(Label(title, theme.DIM), label))
        return label
