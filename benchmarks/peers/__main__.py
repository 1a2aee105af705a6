"""python -m benchmarks.peers DATA_DIRECTORY PEERS_DIRECTORY [CASE ...]

PEERS_DIRECTORY holds an environment for each peer, under the peer's name. A peer is credited with
the best of a few settings, and both are timed until they first come near the lesser result.
"""

import argparse
import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

import labapp
from benchmarks import fpm_real
from benchmarks.lpr_simulation import PHOTOGRAPH, read_grey, simulate_cdi, simulate_cdp
from benchmarks.peers.scoring import (
    PTYLAB_PASSES,
    Stopwatch,
    compute_fpm_misfit,
    compute_psnr_db,
    create_ideal_pupil,
)
from benchmarks.processes import run_python
from drivers.camera import Roi
from models.common.device import CPU
from models.common.progress import Progress
from models.lpr.fpm.estimate import MicroscopeEstimate
from models.lpr.fpm.frames import FpmMeasurement, compute_bright_amplitude
from models.lpr.fpm.projection import FpmStage, ProximalProjection
from models.lpr.fpm.tiles import TileBatch
from models.lpr.solver import Schedule, StagedSolver
from models.optics.fpm import compute_na_steps
from models.options import SolverOptions
from models.solve import solve_single

Records = list[tuple[float, float]]
TOLERANCE_DB, MISFIT_TOLERANCE = 0.1, 0.05
ITERATIONS_ON_ALL_FRAMES = range(7, 13)


@dataclass(frozen=True)
class PeerComparison:
    data_directory: Path
    peers_directory: Path

    def compare_cdp(self) -> None:
        for shape in (339, 510), (678, 1020):
            truth = read_grey(self.data_directory / PHOTOGRAPH, shape)
            self._compare_psnr(f"CDP {shape}, 5 masks", simulate_cdp(truth, 5, 10), truth, 10)

    def compare_cdi(self) -> None:
        truth = read_grey(self.data_directory / PHOTOGRAPH, (339, 510))
        self._compare_psnr("CDI (339, 510)", simulate_cdi(truth, 20), truth, 20)

    def compare_fpm(self) -> None:
        """Each solver's misfit is by its own pupil, with brightness and background fitted."""
        (measurement, problem), stopwatch = self._read_blood_stack(), Stopwatch()

        def score_as_peer(field: np.ndarray) -> float:
            spectrum = np.fft.fftshift(np.fft.fft2(field))
            return compute_fpm_misfit(problem, spectrum, create_ideal_pupil(problem))

        def score_preview(progress: Progress) -> float:
            preview = progress.preview()
            if progress.done in ITERATIONS_ON_ALL_FRAMES:
                return preview.misfit
            # Before those iterations, the solver's own misfit covers only the inner LEDs.
            return score_as_peer(preview.amplitude * np.exp(1j * preview.phase))

        def record_progress(progress: Progress) -> None:
            if progress.done < ITERATIONS_ON_ALL_FRAMES.stop:
                stopwatch.record_score(lambda: score_preview(progress))

        result = solve_single(measurement, SolverOptions(), record_progress)
        stopwatch.record_score(lambda: result.misfit)
        assert result.extras["frames_used"].all()
        ours = stopwatch.records
        (seconds, misfit), blank = ours[-1], score_as_peer(np.zeros(problem["frames"].shape[1:]))
        print(f"FPM, green blood stack: labapp {misfit:.3f} in {seconds:.2f} s; blank {blank:.3f}")
        print(f"  its first iteration gives {ours[0][1]:.3f} in {ours[0][0]:.2f} s")
        for peer in ("ptylab", "fpm-rs", "fpm-py"):
            theirs = self._run_peer(peer, **problem)
            best = min(score for _, score in theirs)
            print(f"  {peer}: its first pass gives {theirs[0][1]:.3f} in {theirs[0][0]:.2f} s")
            goal = (1 + MISFIT_TOLERANCE) * max(best, misfit)
            _print_time_ratio(peer, f"{best:.3f}", theirs, ours, lambda s, goal=goal: s <= goal)

    @torch.inference_mode()
    def compare_fpm_pass(self) -> None:
        """One pass over all frames, with the pupil's update."""
        measurement, problem = self._read_blood_stack()
        region = tuple(slice(0, side) for side in measurement.frames.shape[2:])
        unit = compute_bright_amplitude(measurement)
        tiles = TileBatch.from_regions(measurement, [region], unit, 0, CPU)
        estimate = MicroscopeEstimate.from_nominal(tiles, 0)
        objects = tiles.create_initial_objects()
        stage = FpmStage(Schedule(10), 1, momentum=0.7, proximal_weight=1, noise_exponent=1)
        projection = ProximalProjection(tiles, estimate, objects, stage, refine=True)
        stopwatch = Stopwatch()
        solver = StagedSolver(SolverOptions(device="cpu"), lambda _: stopwatch.record_score(float))
        solver.run_stage(projection, objects, stage.schedule)
        passes = {"labapp": stopwatch.records}
        theirs = self._run_peer("ptylab", **problem)
        for engine, count in PTYLAB_PASSES.items():
            passes[f"PtyLab {engine}"], theirs = theirs[:count], theirs[count:]
        for name, records in passes.items():
            print(f"FPM pass, {name}: {np.median(np.diff([s for s, _ in records])):.3f} s")

    def compare_simulator(self) -> None:
        patterns = np.random.default_rng(0).integers(256, size=(50, 128, 128))
        stopwatch = Stopwatch()
        with labapp.Bench(simulate=True) as bench:
            profile, slm_image = bench.profile, np.zeros(bench.slm.shape, np.uint8)
            bench.camera.arm(Roi.around(profile.camera.axis_px, 762), "software")
            for pattern in patterns:
                slm_image[Roi.around(profile.slm.stop_centre_px, 128).slices] = pattern
                stopwatch.reset_time()
                bench.slm.load(slm_image)
                bench.slm.show()
                bench.clock.sleep_until(bench.clock.now() + profile.slm.settle_s)
                bench.camera.trigger()
                stopwatch.record_score(bench.camera.fetch(1).counts.mean)
        theirs = self._run_peer("slmsuite", patterns=patterns)
        for name, records in ("labapp", stopwatch.records), ("slmsuite", theirs):
            low, median, high = np.percentile([1e3 * s for s, _ in records], (10, 50, 90))
            print(f"simulated frame, {name}: {median:.1f} ms ({low:.1f} to {high:.1f})")

    def _read_blood_stack(self) -> tuple[FpmMeasurement, dict[str, np.ndarray]]:
        measurement = fpm_real.read_measurement(self.data_directory, "blood-green")
        geometry, [frames] = measurement.geometry, measurement.frames
        steps = compute_na_steps(frames.shape[1:], geometry.wavelength_m, geometry.pixel_m)
        values = {
            name: getattr(geometry, name) for name in ("led_na", "wavelength_m", "na", "pixel_m")
        }
        return measurement, {"frames": frames, "led_px": geometry.led_na / steps, **values}

    def _compare_psnr(self, title, measurement, truth, snr_db) -> None:
        stopwatch, [frames] = Stopwatch(), measurement.frames

        def record_psnr(get_result) -> None:
            stopwatch.record_score(lambda: compute_psnr_db(get_result().amplitude, truth))

        result = solve_single(
            measurement, SolverOptions(real=True), lambda p: record_psnr(p.preview)
        )
        record_psnr(lambda: result)
        ours = stopwatch.records
        print(f"{title}: labapp {ours[-1][1]:.1f} dB in {ours[-1][0]:.2f} s")
        noise = np.sqrt(frames.mean()) * 10 ** (-snr_db / 20)
        geometry = vars(measurement.geometry)  # the masks, or the support
        for peer in ("solvephase", "deepinv"):
            theirs = self._run_peer(peer, frames=frames, truth=truth, noise=noise, **geometry)
            best = max(score for _, score in theirs)
            goal = min(best, ours[-1][1]) - TOLERANCE_DB
            _print_time_ratio(peer, f"{best:.1f} dB", theirs, ours, lambda s, goal=goal: s >= goal)

    def _run_peer(self, peer: str, **problem: object) -> Records:
        with tempfile.TemporaryDirectory() as directory:
            np.savez(path := Path(directory, "problem.npz"), **problem)
            module = f"benchmarks.peers.with_{peer.replace('-', '_')}"
            interpreter = self.peers_directory / peer / "bin" / "python"
            process = run_python("-m", module, path, interpreter=interpreter, MPLBACKEND="agg")
        records = json.loads(process.output.splitlines()[-1])
        return [record for record in records if np.isfinite(record[1])]


def _print_time_ratio(
    peer: str, best: str, theirs: Records, ours: Records, is_reached: Callable[[float], bool]
) -> None:
    their_s, our_s = (
        min((seconds for seconds, score in records if is_reached(score)), default=np.inf)
        for records in (theirs, ours)
    )
    times = f"{their_s:.2f} s, labapp {our_s:.2f} s, {their_s / our_s:.1f} times"
    print(f"  {peer}: at best {best}; near the lesser result after {times}", flush=True)


def main() -> None:
    cases = ["cdp", "cdi", "fpm", "fpm_pass", "simulator"]
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("peers", type=Path)
    parser.add_argument("cases", nargs="*", default=cases, help=", ".join(cases))
    options = parser.parse_args()
    for case in options.cases:
        getattr(PeerComparison(options.data, options.peers.absolute()), f"compare_{case}")()


if __name__ == "__main__":
    main()
