"""Reconstruction beside a run. A slow method skips frames; it never slows the acquisition."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from calibration.record import Calibration
from labapp.bench import Bench
from labapp.jobs import CancelledError
from labapp.plan import Plan
from labapp.reconstruction.scoring import align_phase
from models.common.progress import Progress
from models.measurement import Array, Measurement
from models.optics.conditions import ImagingConditions
from models.options import SolverOptions
from models.result import ReconstructionResult, Verdict
from models.solve import load_runtime, resolve_options, solve_single
from models.unrolled.search import LiveState

PREVIEW_INTERVAL_S = 0.05
TIME_BUDGET_S = 0.1
"""After it, the unrolled network takes the fewest iterations that complete its result."""

MeasurementFactory = Callable[[Array, Array | None], Measurement[ImagingConditions]]
"""Takes one object's counts (frames, rows, columns), and its ground truth if known."""


class LatestValue[Item]:
    """A slot between threads that keeps only the newest item."""

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._item: Item | None = None
        self.generation = 0

    def put(self, item: Item) -> None:
        """Replace any item in the slot."""
        with self._condition:
            self._item = item
            self._condition.notify()

    def take(self, timeout_s: float = 0) -> Item | None:
        """Remove and return the item, or None if there is none within `timeout_s`."""
        return self.take_with_generation(timeout_s)[0]

    def take_with_generation(self, timeout_s: float = 0) -> tuple[Item | None, int]:
        """Take the item and read `generation` atomically."""
        with self._condition:
            self._condition.wait_for(lambda: self._item is not None, timeout_s)
            item, self._item = self._item, None
            return item, self.generation

    def start_generation(self) -> None:
        """Discard the item, and increment `generation`."""
        with self._condition:
            self._item = None
            self.generation += 1


def create_measurement_factory(
    bench: Bench, plan: Plan, calibration: Calibration | None, masks: Array | None = None
) -> MeasurementFactory:
    """Return the factory for frames that `bench` takes by `plan`, with `calibration`."""
    conditions = bench.nominal.create_imaging_conditions(
        plan.defocus_focal_mm, calibration, None, plan.phase_range, masks, plan.images
    )
    levels = bench.nominal.get_dark_counts(calibration), bench.camera.full_scale
    simulated = any(
        bench.identities[kind].simulated for kind in ("slm", "camera") if kind in bench.identities
    )
    return lambda frames, truth: Measurement(
        frames[None],
        conditions,
        *levels,
        simulated=simulated,
        truth=None if truth is None else truth[None],
    )


@dataclass(frozen=True)
class LiveResult:
    """What the window shows. Images are (object_px, object_px) radians."""

    phase: Array
    """NaN outside the aperture, where nothing is observable."""
    truth: Array | None
    misfit: float
    milliseconds: float
    runtime: str
    global_phase_removed: bool
    verdict: Verdict = "good"
    advice: str = ""
    progress_text: str = ""
    """The iteration count, while an iterative method is still running."""
    crop_px: int | None = None
    """The side of the network's input, if the method has one."""
    method: str = ""


class LiveReconstruction:
    """Solves the newest of `requests` on a thread, and puts a result or an error in `results`."""

    def __init__(self) -> None:
        self.options = SolverOptions(method="auto")
        """Changing them solves the last request again."""
        self.requests = LatestValue[Measurement[Any]]()
        self.results = LatestValue[LiveResult | Exception]()
        self._state = LiveState(TIME_BUDGET_S)
        self._closed, self._publish_lock = threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._serve_requests, name="live", daemon=True)
        self._thread.start()

    def discard_pending(self) -> None:
        """Discard the requests so far, so that no late result of theirs appears."""
        with self._publish_lock:
            self.requests.start_generation()
            self.results.take()

    def close(self) -> None:
        """Cancel the current request, and wait for the thread."""
        self._closed.set()
        self._thread.join()

    def _serve_requests(self) -> None:
        with suppress(Exception):  # the first request will raise the same error, and report it
            load_runtime(self.options, ImagingConditions())
        measurement, options, generation = None, self.options, 0
        while not self._closed.is_set():
            request, request_generation = self.requests.take_with_generation(timeout_s=0.1)
            if request or request_generation != generation:
                measurement, generation = request, request_generation
            if measurement and (request or options != self.options):
                options = self.options
                try:
                    self._solve_request(measurement, options, generation)
                except CancelledError:
                    continue
                except Exception as error:
                    self._publish_result(error, generation)

    def _publish_result(self, result: LiveResult | Exception, generation: int) -> None:
        with self._publish_lock:
            if generation == self.requests.generation:
                self.results.put(result)

    def _solve_request(
        self, measurement: Measurement[Any], options: SolverOptions, generation: int
    ) -> None:
        truth = None if measurement.truth is None else measurement.truth[0]
        started = previewed_at = time.perf_counter()

        def publish_estimate(result: ReconstructionResult, progress_text: str = "") -> None:
            milliseconds = 1e3 * (time.perf_counter() - started)
            mask = measurement.geometry.aperture_mask
            phase = result.phase if truth is None else align_phase(result, truth, mask)
            phase = np.where(mask, phase, np.nan)
            is_aligned = truth is not None and not result.knows_global_phase
            values = result.misfit, milliseconds, result.runtime, is_aligned
            details = result.verdict, result.advice, progress_text, result.settings.get("crop_px")
            live_result = LiveResult(phase, truth, *values, *details, result.settings["method"])
            self._publish_result(live_result, generation)

        def publish_preview(progress: Progress[Any]) -> None:
            nonlocal previewed_at
            is_obsolete = generation != self.requests.generation or options != self.options
            if is_obsolete or self._closed.is_set():
                raise CancelledError
            is_due = progress.done == 1 or time.perf_counter() - previewed_at > PREVIEW_INTERVAL_S
            if is_due and progress.preview:
                publish_estimate(
                    progress.preview(), f"iteration {progress.done} of {progress.total}"
                )
                previewed_at = time.perf_counter()

        resolved = resolve_options(options, measurement.geometry)
        if resolved.method == "lpr" and not options.denoiser:  # FFDNet is too slow to be live
            resolved = resolved.updated(denoiser="tv")
        publish_estimate(solve_single(measurement, resolved, publish_preview, live=self._state))
