"""The Acquire tab: a dataset's plan, its acquisition and the live reconstruction."""

from collections import deque
from functools import lru_cache

import numpy as np
from PyQt6.QtWidgets import QWidget

from labapp.acquisition.capture import AcquiredFrame
from labapp.acquisition.run import Run
from labapp.gui.bench_controller import BenchController
from labapp.gui.devices_panel import DevicesPanel
from labapp.gui.layouts import create_column, create_page
from labapp.gui.plan_form import PlanForm
from labapp.gui.run_panel import RunPanel
from labapp.gui.views.live import LiveViews
from labapp.reconstruction.live import MeasurementFactory, create_measurement_factory
from labapp.storage import layout


class AcquireTab(QWidget):
    """Its `form` also supplies the images and the lens of the Align and Train tabs."""

    def __init__(self, controller: BenchController) -> None:
        super().__init__()
        self.devices, self.form = DevicesPanel(controller), PlanForm(controller)
        self.views = views = LiveViews(controller, "acquire")
        self.job = job = RunPanel(controller, self.form, "Acquire dataset")
        self._recent_frames = deque[AcquiredFrame]()
        self._get_factory = lru_cache(1)(_create_factory)
        settings = create_column(self.devices, self.form, None)
        main = create_column(views, job.progress_layout, stretch=[1])
        self.setLayout(create_page(settings, [job.estimate_label, job], main))
        mode = self.form.mode
        mode.currentIndexChanged.connect(lambda: views.select_method_for_mode(mode.currentData()))
        controller.changed.connect(lambda: views.camera.set_frame_scale(controller.frame_scale))
        job.started.connect(views.clear_results)
        job.previewed.connect(self._show_frame)
        job.on_preview = self._request_reconstruction

    def _request_reconstruction(self, latest: AcquiredFrame) -> None:
        """On the bench's thread: submit an object as soon as all of its frames are acquired."""
        run, truth = self.job.run, latest.capture.request.truth.get(layout.OBJECT_PHASE)
        if not run or truth is None:
            return
        count = run.plan.frames_per_object
        self._recent_frames = frames = deque([*self._recent_frames, latest], count)
        start = (latest.index or 0) // count * count
        is_complete = [frame.index for frame in frames] == list(range(start, start + count))
        if is_complete or run.plan.mode == "defocus":  # A defocused trial frame has no index.
            counts = np.stack([frame.capture.frame.counts for frame in frames])
            self.views.live.requests.put(self._get_factory(run)(counts, truth))

    def _show_frame(self, latest: AcquiredFrame) -> None:
        pattern, frame = latest.capture.request.pattern, latest.capture.frame
        if pattern is not None:  # Otherwise the SLM still shows the previous one.
            caption = "trial, not saved" if latest.index is None else f"frame {latest.index}"
            self.views.pattern.show_image(pattern, caption)
        self.views.camera.show_counts(frame.counts, frame.exposure_s, self.job.full_scale)


def _create_factory(run: Run) -> MeasurementFactory:
    masks = run.constants.get(layout.MASKS)
    return create_measurement_factory(run.bench, run.plan, run.calibration, masks)
