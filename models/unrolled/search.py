"""The schedule of iterations for one frame: from coarse to fine, and further if it is hard."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from torch import Tensor

from models.measurement import Array
from models.unrolled.inspection import estimate_error_rad, has_plain_background
from models.unrolled.iteration import CompiledCell, GridResult
from models.unrolled.network import GRID_SIZES, State, create_state
from models.unrolled.scene import GridScene


class Schedule(NamedTuple):
    """A solved frame ends once `interval` iterations gain less than `min_improvement`.

    An unsolved one goes on to `max_count`, since its misfit stays level before it drops.
    """

    min_count: int
    max_count: int
    interval: int
    min_improvement: float

    def has_converged(self, misfits: list[float]) -> bool:
        """Return whether the iterations that started from `misfits` no longer lower them."""
        recent, earlier = misfits[-self.interval :], misfits[: -self.interval]
        return not min(recent) < (1 - self.min_improvement) * min(earlier)


QUICK = Schedule(5, 64, 1, 0.18), Schedule(4, 20, 1, 0.15), Schedule(5, 12, 1, 0.015)
THOROUGH = Schedule(56, 90, 4, 0.05), Schedule(16, 40, 3, 0.03), Schedule(8, 16, 2, 0.015)
"""Each is for the coarse grid, the fine one, and those after it."""
MIN_QUICK_BEAM, MAX_QUICK_NOISE = 0.8, 0.04
WARM, PERSISTENT = Schedule(2, 20, 1, 0.1), Schedule(8, 120, 2, 0.03)
MIN_LATE_COUNT = 4
"""Once the time is up, a grid gets the iterations of one training step."""
MAX_SOLVED_MISFIT = 0.07
"""Beyond noise and the calibration's error. A stalled search has about three times as much."""
MIN_COVERAGE, MAX_GRID_SIZE = 0.5, 256
MAX_ERROR_RAD, MAX_TEXTURE_ERROR_RAD = 0.095, 0.32
"""A larger estimated error calls for a finer grid. The last doubling triples the time, and
gains far more on shapes on a plain background than on textures, so those have the second limit."""
MAX_SCENE_CHANGE = 0.3
"""The previous result is the start if the frame changed by less than noise and this fraction of
its difference from a flat object's."""
COARSE_SIZE, FINE_SIZE = GRID_SIZES[:2]


class Starts(NamedTuple):
    """Other methods' (object_px, object_px) phases. None stands for a flat one."""

    first: Array | None
    compute_last_resort: Callable[[], Array | None]


@dataclass
class LiveState:
    """Makes reconstruction live: it has a time budget, and starts from the previous result."""

    budget_s: float
    previous: tuple[GridScene, GridResult] | None = None


@dataclass
class Search:
    """Finds the object of one frame."""

    scene: GridScene
    get_cell: Callable[[int, int], CompiledCell]
    """Takes the sizes of the grid and of the window."""
    starts: Starts
    on_iteration: Callable[[int], object]
    live: LiveState | None
    iteration_count: int = 0

    def __post_init__(self) -> None:
        self._deadline = time.perf_counter() + (self.live.budget_s if self.live else math.inf)

    def find_object(self) -> GridResult:
        """Return the best result."""
        best = self._continue_previous() or self._solve_coarse_to_fine()
        starts = self._iterate_starts(best)
        while (
            not self._is_solved(best.misfits) and self._has_time() and (start := next(starts, None))
        ):
            best = min(best, self._iterate(start, PERSISTENT), key=lambda one: one.misfits[-1])
        while self._has_time() and self._needs_finer_grid(best):
            best = self._iterate(self._create_finer_state(best), self._schedules[2])
        if self.live:
            self.live.previous = self.scene, best
        return best

    def _continue_previous(self) -> GridResult | None:
        if not (self.live and self.live.previous):
            return None
        scene, result = self.live.previous
        if scene.bench is not self.scene.bench:
            return None
        old, new = (one.get_data(COARSE_SIZE).amplitude for one in (scene, self.scene))
        frames = self.scene.frames
        limit = (MAX_SCENE_CHANGE * frames.flat_misfit).hypot(1.5 * frames.noise_misfit)
        return self._iterate(result.state, WARM) if (new - old).norm() < limit else None

    def _solve_coarse_to_fine(self) -> GridResult:
        state = self._create_state(self.scene.bench.create_field(COARSE_SIZE, self.starts.first))
        coarse = self._iterate(state, self._schedules[0])
        return self._iterate(self._create_finer_state(coarse), self._schedules[1])

    @cached_property
    def _schedules(self) -> tuple[Schedule, ...]:
        """Only in the easy case does the object stop improving when the misfit does."""
        bench, noise = self.scene.bench, self.scene.frames.noise_misfit
        has_hard_edge = bench.get_optics(COARSE_SIZE).beam.min() > MIN_QUICK_BEAM
        has_weak_lens = bench.get_window(COARSE_SIZE) == 2 * COARSE_SIZE
        is_easy = self.live or (has_hard_edge and has_weak_lens and noise < MAX_QUICK_NOISE)
        return QUICK if is_easy and not self._is_cropped(FINE_SIZE) else THOROUGH

    def _iterate_starts(self, stalled: GridResult) -> Iterator[State]:
        """Yield the starts for a hard frame, the cheapest first."""
        yield stalled.state
        yield self._create_state(self.scene.bench.create_field(FINE_SIZE))
        if not self.live:  # no time budget could interrupt it
            phase = self.starts.compute_last_resort()
            yield self._create_state(self.scene.bench.create_field(FINE_SIZE, phase))

    def _create_state(self, field: Tensor) -> State:
        return create_state(field, self.scene.bench.get_window(field.shape[-1]))

    def _create_finer_state(self, result: GridResult) -> State:
        return self._create_state(result.output)._replace(zero_order=result.state.zero_order)

    def _iterate(self, state: State, schedule: Schedule) -> GridResult:
        size, scene = state.field.shape[-1], self.scene

        def should_stop(misfits: list[float]) -> bool:
            self.iteration_count += 1
            self.on_iteration(self.iteration_count)
            is_late = len(misfits) >= MIN_LATE_COUNT and not self._has_time()
            if is_late or not schedule.min_count <= len(misfits) < schedule.max_count:
                return is_late or len(misfits) >= schedule.max_count
            can_end = size > FINE_SIZE or self._is_solved(misfits)
            return can_end and schedule.has_converged(misfits)

        cell = self.get_cell(size, scene.bench.get_window(size))
        return cell.iterate(state, scene.bench.get_optics(size), scene.get_data(size), should_stop)

    def _has_time(self) -> bool:
        return time.perf_counter() < self._deadline

    def _is_solved(self, misfits: list[float]) -> bool:
        return misfits[-1] < self._max_misfit

    @cached_property
    def _max_misfit(self) -> float:
        frames = self.scene.frames
        model_error = frames.conditions.unexplained_misfit or 0
        return math.hypot(MAX_SOLVED_MISFIT, 2 * float(frames.noise_misfit), model_error)

    def _is_cropped(self, size: int) -> bool:
        samples = self.scene.frames.get_samples(2 * size)
        return bool(samples.is_lower_bound.float().mean() > 1 - MIN_COVERAGE)

    def _needs_finer_grid(self, result: GridResult) -> bool:
        size, object_px = result.size, self.scene.bench.object_px
        if size >= min(object_px, MAX_GRID_SIZE) or self._is_cropped(size):
            return False
        mask = self.scene.bench.get_optics(size).beam[0, 0] > 0.5
        error_rad = estimate_error_rad(result.output[0], mask)
        if error_rad <= MAX_ERROR_RAD or error_rad > MAX_TEXTURE_ERROR_RAD:
            return error_rad > MAX_ERROR_RAD
        return 2 * size < object_px or has_plain_background(result.state.field[0], mask)
