"""LPR's quality and time for CDP, CDI and the SLM bench, beside AP's.

python -m benchmarks.lpr DATA_DIRECTORY [CASE ...] [--only lpr|ap]

The settings were tuned on scikit-image's sample images, none of which is scored here.
AP is credited with its best iteration, which only the ground truth can identify.
"""

import argparse
import contextlib
import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import psutil
import torch

from benchmarks.lpr_simulation import (
    PHOTOGRAPH,
    compute_error_db,
    correlate_images,
    create_complex_object,
    read_grey,
    score_field,
    simulate_cdi,
    simulate_cdp,
    simulate_slm,
)
from models.common.device import CPU
from models.common.progress import Progress
from models.denoisers.inference import load_denoiser
from models.measurement import Array, CdiGeometry, Measurement
from models.options import SolverOptions
from models.result import ReconstructionResult
from models.solve import solve_single

CASES = ["denoiser", "cdp", "cdi", "complex", "slm", "planar", "8k"]
SHAPE_8K = (4320, 7680)


class _IterationLimitError(Exception):
    """Cancels AP."""


@dataclass(frozen=True)
class LprBenchmark:
    data_directory: Path
    only: str | None

    @property
    def photograph(self) -> Path:
        return self.data_directory / PHOTOGRAPH

    @property
    def set12(self) -> list[Path]:
        return sorted((self.data_directory / "images" / "set12").glob("*.png"))

    def run_denoiser(self) -> None:
        generator, sigma, scores = torch.Generator().manual_seed(0), torch.tensor(25 / 255), []
        for path in self.set12:
            clean = torch.tensor(read_grey(path))[None, None]
            noisy = clean + sigma * torch.randn(clean.shape, generator=generator)
            denoised = load_denoiser("ffdnet", CPU)(noisy, sigma)
            scores.append(compute_error_db((denoised - clean).numpy()))
        print(f"FFDNet, Set12, sigma 25: {np.mean(scores):.2f} dB")

    def run_cdp(self) -> None:
        truth = read_grey(self.photograph)
        for mask_count, ap_iteration_count in (5, 15), (1, 30):
            for snr_db in 10, 15, 20:
                name = f"CDP, {mask_count} masks, SNR {snr_db}"
                measurement = simulate_cdp(truth, mask_count, snr_db)
                self._compare_methods(name, measurement, truth, ap_iteration_count)

    def run_cdi(self) -> None:
        truth = read_grey(self.photograph)
        for snr_db in 20, 25, 30:
            self._compare_methods(f"CDI, SNR {snr_db}", simulate_cdi(truth, snr_db), truth, 20)

    def run_8k(self) -> None:
        """The photograph is mirrored to fill the frame, so it keeps all of its detail."""
        for seed, colour in enumerate("RGB"):
            plane = np.asarray(PIL.Image.open(self.photograph).getchannel(colour), np.float32) / 255
            padding = [(0, big - small) for big, small in zip(SHAPE_8K, plane.shape, strict=True)]
            truth = np.pad(plane, padding, "symmetric")
            name = f"CDP, 8K, {colour}, SNR 5"
            self._compare_methods(name, simulate_cdp(truth, 5, 5, seed), truth, 4)
            print(f"    peak memory of the process: {_get_peak_bytes() / 1e9:.1f} GB", flush=True)

    def run_complex(self) -> None:
        amplitude, phase = (read_grey(self.set12[index], (256, 256)) for index in (2, 1))
        for range_rad in math.pi / 2, 3 * math.tau:
            truth = create_complex_object(amplitude, phase, range_rad)
            name = f"complex CDP, 5 masks, SNR 15, phase range {range_rad:.1f} rad"
            self._compare_methods(name, simulate_cdp(truth, 5, 15), truth, 200)
        truth = create_complex_object(amplitude, phase, math.pi / 2)
        self._compare_methods("complex CDP, 1 mask, SNR 20", simulate_cdp(truth, 1, 20), truth, 200)
        self._compare_methods("complex CDI, SNR 30", simulate_cdi(truth, 30), truth, 200)

    def run_slm(self) -> None:
        phases = [math.tau * read_grey(path, (128, 128)) - math.pi for path in self.set12]
        for name, mask_count, count in ("one defocused frame", 0, 12), ("5 masks", 5, 3):
            measurements = [simulate_slm(phase[None], mask_count) for phase in phases[:count]]
            for method in [self.only] if self.only else ["lpr", "ap"]:
                started, options = time.perf_counter(), SolverOptions(method=method)
                scores = [
                    score_field(solve_single(measurement, options), np.exp(1j * phase))[1]
                    for measurement, phase in zip(measurements, phases, strict=False)
                ]
                seconds = (time.perf_counter() - started) / count
                print(f"SLM, {name}, {count} of Set12: {method} {np.mean(scores):.2f} dB", end=" ")
                print(f"in {seconds:.1f} s each (worst {min(scores):.1f})", flush=True)

    def run_planar(self) -> None:
        """A real frame that comes without a support."""
        frame = np.asarray(PIL.Image.open(self.data_directory / "cdi" / "planar_data.tif"))
        measurement = Measurement(frame[None, None], CdiGeometry())
        first, *others = (solve_single(measurement, SolverOptions(seed=seed)) for seed in range(3))
        values = [round(correlate_images(first.amplitude, other.amplitude), 2) for other in others]
        print(f"planar_data.tif: seeds 1 and 2 correlate with seed 0 by {values};", end=" ")
        print(f"misfit {first.misfit:.2f}, noise {first.settings['noise']:.2f}", flush=True)

    def _compare_methods(
        self, name: str, measurement: Measurement[Any], truth: Array, ap_iteration_count: int
    ) -> None:
        is_real, is_cdi = not np.iscomplexobj(truth), isinstance(measurement.geometry, CdiGeometry)

        def score_result(result: ReconstructionResult) -> tuple[float, ...]:
            if not is_real:
                return score_field(result, truth, is_cdi)
            images = (result.amplitude[::step, ::step] for step in (1, -1)[: 1 + is_cdi])
            return (max(compute_error_db(image - truth) for image in images),)

        def record_score(progress: Progress[Any]) -> None:
            scores.append(score_result(progress.preview()))
            if progress.done == ap_iteration_count:
                raise _IterationLimitError

        print(name, end=":", flush=True)
        if self.only != "ap":
            started = time.perf_counter()
            result = solve_single(measurement, SolverOptions(real=is_real))
            seconds = time.perf_counter() - started
            print(f" LPR {_format_scores(score_result(result))} in {seconds:.1f} s,", end=" ")
            print(f"{result.iteration_count} iterations, fits: {result.fits};", end="")
            del result
        if self.only != "lpr":
            scores: list[tuple[float, ...]] = []
            with contextlib.suppress(_IterationLimitError):
                solve_single(measurement, SolverOptions(method="ap", real=is_real), record_score)
            print(f" AP {_format_scores(max(scores))} (best of {len(scores)} iterations)", end="")
        print(flush=True)


def _format_scores(scores: tuple[float, ...]) -> str:
    return " / ".join(f"{score:.2f}" for score in scores) + " dB"


def _get_peak_bytes() -> float:
    if psutil.WINDOWS:
        return psutil.Process().memory_info().peak_wset
    import resource

    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("cases", nargs="*", default=CASES, help=", ".join(CASES))
    parser.add_argument("--only", choices=["lpr", "ap"])
    arguments = parser.parse_args()
    for name in arguments.cases:
        getattr(LprBenchmark(arguments.data_directory, arguments.only), f"run_{name}")()


if __name__ == "__main__":
    main()
