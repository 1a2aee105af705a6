"""Running a method over frames with a ground truth, and accumulating its scores."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import batched
from typing import Any

import numpy as np
import torch

from labapp.storage.labelled_frames import LabelledFrames
from models.common.device import resolve_device
from models.common.errors import InputError
from models.common.memory import get_batch_size
from models.common.metrics import Mask, compute_psnr_db, compute_scores, remove_global_phase
from models.common.progress import Progress, ProgressCallback
from models.measurement import Array
from models.optics.objects import create_object_amplitude
from models.options import SolverOptions
from models.result import ReconstructionResult
from models.solve import load_runtime, resolve_options, solve

MAX_BATCH_SIZE = 128
"""Bounds the host memory of a batch's frames."""


class ScoreAccumulator:
    """The scores of one method on `frames`."""

    def __init__(self, frames: LabelledFrames, options: SolverOptions) -> None:
        self.frames, self.options = frames, resolve_options(options, frames.conditions)
        self.rows: list[dict[str, float]] = []
        """The scores of each object that was reconstructed."""
        self._runtime = load_runtime(self.options, frames.conditions)
        self._rejections: dict[int, str] = {}
        self._knows_global_phase = True
        self._verdicts, self._advice = Counter[str](), Counter[str]()

    def iterate_results(
        self, on_progress: ProgressCallback
    ) -> Iterator[tuple[int, ReconstructionResult, Array]]:
        """Yield index, result and ground truth of each usable object; raise if there is none."""
        frames, device = self.frames, resolve_device(self.options.device)
        batch_size = get_batch_size(
            frames.conditions.frame_count * frames.conditions.object_px**2, device
        )
        progress: Progress[Any] = Progress(
            f"reconstructing with {self.options.title}", 0, len(frames.indices)
        )
        for batch in batched(frames.indices, min(batch_size, MAX_BATCH_SIZE)):
            self._rejections |= {i: cause for i in batch if (cause := frames.find_defect(i))}
            if indices := [index for index in batch if index not in self._rejections]:
                yield from self._solve_batch(indices, progress, on_progress)
            progress = replace(progress, done=progress.done + len(batch))
            on_progress(progress)
        if not self.rows:
            raise InputError(self._rejections[frames.indices[-1]])

    def get_summary(self) -> dict[str, Any]:
        """Return the means of the scores, and the cause of each rejection."""
        columns = {name: np.array([row[name] for row in self.rows]) for name in self.rows[0]}
        milliseconds, fits = columns.pop("milliseconds"), columns.pop("fits")
        return {
            "method": self.options.title,
            "runtime": self._runtime,
            "simulated": self.frames.simulated,
            "objects": len(self.rows),
            **{name: float(values.mean()) for name, values in columns.items()},
            "global_phase_removed": not self._knows_global_phase,
            "not_fitting": int(np.count_nonzero(~fits)),
            "doubtful": self._verdicts["doubtful"],
            "advice": max(self._advice, key=self._advice.__getitem__, default=None),
            "median_ms": float(np.median(milliseconds)),
            "p99_ms": float(np.percentile(milliseconds, 99)),
            "refused": dict(sorted(self._rejections.items())),
        }

    def _solve_batch(
        self, indices: list[int], progress: Progress[Any], on_progress: ProgressCallback
    ) -> Iterator[tuple[int, ReconstructionResult, Array]]:
        measurement, started = self.frames.read_measurement(indices), time.perf_counter()

        def forward_preview(iteration: Progress[Any]) -> None:
            on_progress(replace(progress, preview=iteration.preview))

        results = solve(measurement, self.options, forward_preview)
        milliseconds = 1e3 * (time.perf_counter() - started) / len(indices)
        assert measurement.truth is not None
        for index, result, truth in zip(indices, results, measurement.truth, strict=True):
            if isinstance(result, InputError):
                self._rejections[index] = str(result)
                continue
            self._knows_global_phase &= result.knows_global_phase
            self._verdicts[result.verdict] += 1
            self._advice.update([result.advice] * (not result.fits))
            mask = self.frames.conditions.aperture_mask
            row = compute_scores(align_phase(result, truth, mask), truth, mask)._asdict()
            row.update(misfit=result.misfit, fits=result.fits, milliseconds=milliseconds)
            kind = result.settings.get("card", {}).get("object_kind", "phase-only")
            if (modulus := create_object_amplitude(torch.from_numpy(truth), kind)) is not None:
                row["amplitude_psnr_db"] = compute_psnr_db(
                    result.amplitude, modulus.numpy(), 1, mask
                )
            self.rows.append(row)
            yield index, result, truth


def align_phase(result: ReconstructionResult, truth: Array, mask: Mask = True) -> Array:
    """Return `result`'s phase, with the piston of `truth` if its method cannot know one."""
    if result.knows_global_phase:
        return result.phase
    return remove_global_phase(result.phase, truth, mask)
