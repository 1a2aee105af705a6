"""Reconstruction of defocused frames by the unrolled network."""

from functools import cache, lru_cache
from pathlib import Path

import torch
from torch import Tensor

from models.common.device import resolve_device, use_one_thread
from models.common.errors import InputError
from models.common.progress import Progress, ProgressCallback
from models.defocus.frames import DefocusedFrames
from models.defocus.verdict import UNROLLED, assess_phases, check_exposure
from models.measurement import Measurement
from models.optics.conditions import ImagingConditions
from models.optics.objects import centre_phase
from models.options import SolverOptions
from models.result import ReconstructionResult
from models.unrolled.iteration import CompiledCell, GridResult
from models.unrolled.network import GRID_SIZES, render_zero_order
from models.unrolled.response import MIN_DISTORTION, invert_response, measure_distortion
from models.unrolled.scene import GridScene
from models.unrolled.search import LiveState, Search, Starts
from models.unrolled.weights import load_unrolled_weights, resolve_unrolled_path


class UnrolledReconstructor:
    """One set of weights on the fastest runtime of one device. It is thread-safe."""

    def __init__(self, path: Path, device: torch.device) -> None:
        self._network, card = load_unrolled_weights(path)
        self._network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._device, self._get_cell = device, cache(self._compile_cell)
        self._settings = {"weights": path.name, "card": card.model_dump(mode="json")}

    def load_runtime(self, conditions: ImagingConditions) -> str:
        """Compile the cells that every frame of `conditions` needs; return the runtime's name."""
        bench = GridScene.get_bench(conditions, self._device)
        return [self._get_cell(size, bench.get_window(size)) for size in GRID_SIZES[:2]][-1].runtime

    @torch.no_grad()
    @use_one_thread()
    def reconstruct_object(
        self,
        measurement: Measurement[ImagingConditions],
        options: SolverOptions,
        starts: Starts,
        on_progress: ProgressCallback,
        live: LiveState | None,
    ) -> ReconstructionResult | InputError:
        """Reconstruct the one object of `measurement`, or return why its frame is unusable."""
        runtime, frames = (
            self.load_runtime(measurement.geometry),
            DefocusedFrames(measurement, self._device),
        )
        if error := check_exposure(frames):
            return error

        def report_iteration(done: int) -> None:
            on_progress(Progress("reconstructing", done))

        scene, mask = GridScene(frames, self._device), frames.conditions.result_mask
        search = Search(scene, self._get_cell, starts, report_iteration, live)
        result = search.find_object()
        phase = _extract_object(scene, result)
        [quality] = assess_phases(frames, phase, UNROLLED)
        settings = options.model_dump(exclude_none=True) | self._settings
        return ReconstructionResult(
            mask.astype("float32"),
            centre_phase(phase[0, 0].cpu().numpy(), frames.conditions.aperture_mask) * mask,
            lambda: quality,
            runtime,
            iteration_count=search.iteration_count,
            settings=settings | {"method": "unrolled", "grid_px": result.size},
        )

    def _compile_cell(self, size: int, window: int) -> CompiledCell:
        return CompiledCell(self._network.get_cell(size), size, window)


def _extract_object(scene: GridScene, result: GridResult) -> Tensor:
    """Return the (1, 1, n, n) phase, with the piston that the calibration indicates."""
    frames, bench, state = scene.frames, scene.bench, result.state
    if measure_distortion(frames.predictor) > MIN_DISTORTION:
        pattern = bench.get_optics(result.size).zero_order
        total = state.field + render_zero_order(state.zero_order, pattern)
        mask = torch.from_numpy(frames.conditions.aperture_mask).to(total.device)
        return invert_response(bench.extract_phase(total)[0, 0], frames.predictor, mask)[None, None]
    phase = bench.extract_phase(result.output)
    return phase + frames.estimate_piston(phase)


def load_unrolled(options: SolverOptions) -> UnrolledReconstructor:
    """Return the reconstructor for `options`, compiled once for each version of its weights."""
    path = resolve_unrolled_path(options.weights)
    version = path.is_file() and path.stat().st_mtime_ns
    return _load_unrolled(path, version, resolve_device(options.device))


@lru_cache(4)
def _load_unrolled(path: Path, _version: int, device: torch.device) -> UnrolledReconstructor:
    return UnrolledReconstructor(path, device)
