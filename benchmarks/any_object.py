"""Default reconstruction of any object on the ideal bench: `python -m benchmarks.any_object DATA`.

DATA holds `images/set12` and `sisprnet-real`. Frames are acquired with the default exposure.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import labapp
from benchmarks import objects
from benchmarks.flawed_benches import remove_tilt
from labapp.storage.labelled_frames import open_labelled_frames
from models.common.metrics import compute_psnr_db, remove_global_phase
from models.optics.geometry import FULL_RANGE, PhaseRange

TIMING_REPEAT_COUNT = 5


def acquire_pairs(images: str, phase_range: PhaseRange, directory: Path) -> list[tuple]:
    """Return the frame and the ground truth of each of `images`."""
    path = Path(tempfile.mkdtemp(dir=directory), "dataset.h5")
    with labapp.Bench(labapp.Profile(), simulate=True, calibration="none") as bench:
        labapp.Run(bench, labapp.Plan(images=images, phase_range=phase_range), path).execute()
    return read_pairs(path)


def read_pairs(path: Path) -> list[tuple]:
    with open_labelled_frames(path) as frames:
        return [(frame[0], truth) for frame, truth in map(frames.read_object, frames.indices)]


def score_pairs(method: str, pairs: list[tuple]) -> tuple[np.ndarray, int]:
    """Return each PSNR with the piston removed, and the number of results that fit."""
    results = list(map(labapp.reconstructor(method), (frame for frame, _ in pairs)))
    scores = [
        compute_psnr_db(remove_global_phase(result.phase, truth), truth)
        for result, (_, truth) in zip(results, pairs, strict=True)
    ]
    return np.array(scores), sum(result.fits for result in results)


def print_scores(title: str, pairs: list[tuple], has_lpr: bool) -> None:
    scores, fit_count = score_pairs("unrolled", pairs)
    line = (
        f"{title}: {scores.mean():.1f} dB, worst {scores.min():.1f}, {fit_count}/{len(pairs)} fit"
    )
    if has_lpr:
        lpr, _ = score_pairs("lpr", pairs)
        line += f"; LPR {lpr.mean():.1f}, worst {lpr.min():.1f}"
        line += f"; {((scores > lpr - 3) | (scores > 40)).sum()} within 3 dB of it or above 40"
    print(line, flush=True)


def print_times(title: str, pairs: list[tuple]) -> None:
    """Time counts to phase and verdict; then the same for a still scene, live."""
    for label, budget_ms in ("", None), (", live and unchanged", 100):
        reconstruct, times = labapp.reconstructor("unrolled", time_budget_ms=budget_ms), []
        for frame, _ in pairs:
            repeats = []
            for _ in range(TIMING_REPEAT_COUNT):
                started = time.perf_counter()
                assert reconstruct(frame).verdict
                repeats.append(1e3 * (time.perf_counter() - started))
            times.append(np.median(repeats))
        print(f"{title}{label}: median {np.median(times):.1f} ms, slowest {max(times):.0f} ms")


def print_real_scores(path: Path) -> None:
    for method in "unrolled", "sisprnet", "auto":
        reconstruct, mask = labapp.reconstructor(method), np.ones((128, 128), bool)
        results = [(reconstruct(frame), truth) for frame, truth in read_pairs(path)]
        scores = [compute_psnr_db(remove_tilt(r.phase, t, mask), t) for r, t in results]
        verdicts = [result.verdict for result, _ in results]
        print(f"real frames, {method}, tilt removed: {np.round(scores, 1)} dB, {verdicts}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seed", type=int, default=2000, help="of the synthetic objects")
    parser.add_argument("--count", type=int, default=4, help="objects of each synthetic kind")
    parser.add_argument("--no-lpr", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        directory, set12 = Path(name), str(arguments.data / "images" / "set12")
        for phase_range in PhaseRange(), FULL_RANGE:
            pairs = acquire_pairs(set12, phase_range, directory)
            print_scores(f"Set12, grey {phase_range}", pairs, not arguments.no_lpr)
            print_times(f"Set12, grey {phase_range}", pairs)
        rng = np.random.default_rng(arguments.seed)
        for kind, draw_object in objects.KINDS.items():
            phases = [draw_object(rng) for _ in range(arguments.count)]
            images = objects.save_phases(phases, directory / f"{kind}.npy")
            print_scores(kind, acquire_pairs(images, FULL_RANGE, directory), not arguments.no_lpr)
    print_real_scores(arguments.data / "sisprnet-real" / "Fashion_data.h5")


if __name__ == "__main__":
    main()
