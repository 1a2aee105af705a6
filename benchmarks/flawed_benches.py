"""Calibration and reconstruction on imperfect benches: `python -m benchmarks.flawed_benches`.

Fashion-MNIST runs on the paper's optics, and `--photographs` on random ones.
"""

import argparse
import json
import math
import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy.optimize import minimize

from drivers.simulated.defects import OpticalDefects
from drivers.simulated.imperfect import ImperfectScene
from labapp import Bench, CalibrationRun, Plan, Profile, Run, reconstruct
from labapp.reconstruction.scoring import ScoreAccumulator
from labapp.storage.labelled_frames import open_labelled_frames
from labapp.training import TrainingJob, train
from models.common.metrics import compute_psnr_db, remove_global_phase
from models.common.progress import ignore_progress
from models.options import SolverOptions

FRAME_PX = 320
PROFILE = Profile.parse({"slm": {"settle_s": 0.4}}, "the benchmark")
"""Without calibration, a slow SLM fails the synchronisation check at the default settle time."""
WAVELENGTHS_NM = 405, 450, 488, 532, 632.8, 780, 850, 1064
SLM_PITCHES_UM, CAMERA_PITCHES_UM = (3.74, 6.4, 8, 9.2, 12.5), (2.4, 3.45, 4.8, 5.86, 6.5)
SENSOR_SHAPES_PX = (540, 720), (1024, 1280), (1080, 1440), (1200, 1920), (2048, 2448)
OVERSAMPLING_RANGE, MIN_SENSOR_ELEMENTS = (2.2, 10), 56
Row = dict[str, float]


def draw_profile(seed: int) -> tuple[Profile, int]:
    """Return a random feasible profile, and its camera's bit depth, which no profile states."""
    rng = np.random.default_rng([seed, 4])
    object_px = round(64 * 8 ** rng.random())
    wavelength_nm, slm_um, camera_um = (
        float(rng.choice(values)) for values in (WAVELENGTHS_NM, SLM_PITCHES_UM, CAMERA_PITCHES_UM)
    )
    shape_px = rng.choice(SENSOR_SHAPES_PX).tolist()
    limits = np.minimum(OVERSAMPLING_RANGE, min(shape_px) / MIN_SENSOR_ELEMENTS)
    order_px = object_px * math.exp(rng.uniform(*np.log(limits)))
    optics = {
        "wavelength_nm": wavelength_nm,
        "slm_pitch_um": slm_um,
        "camera_pitch_um": camera_um,
        "fourier_focal_mm": round(order_px * slm_um * camera_um / wavelength_nm, 2),
    }
    slm = {
        "object_px": object_px,
        "aperture": str(rng.choice(["square", "round"])),
        "edge_px": round(max(rng.uniform(-0.05, 0.1), 0) * object_px),
    }
    bit_depth = int(rng.choice([8, 10, 12, 14, 16]))
    camera = {"shape_px": shape_px, "black_level": 2 ** max(bit_depth - 11, 1)}
    return Profile(optics=optics, slm=slm, camera=camera), bit_depth


def calibrate_bench(bench: Bench, path: Path) -> Row:
    """Calibrate `bench`, or reuse the result at `path`; return its cost and errors."""
    if not (row_path := path.with_suffix(".json")).exists():
        started = time.process_time()
        result = CalibrationRun(bench, path, overwrite=True, remember=False).execute()
        seconds, scene = time.process_time() - started, bench.simulation.scene
        assert result and isinstance(scene, ImperfectScene)
        assert not result.failures, result.get_summary()
        row = {
            "frames": result.frames_taken,
            "core_seconds": seconds,
            "unexplained": result.unexplained_misfit,
            "table_rad": result.bench.compute_table_error_rad(scene.flaws.parameters),
            "map_px": result.bench.compute_map_error_px(scene.flaws.parameters),
        }
        row_path.write_text(json.dumps(row))
    bench.set_calibration(path)
    return json.loads(row_path.read_text())


def acquire_once(bench: Bench, plan: Plan, path: Path) -> Path:
    """Acquire `plan` into `path`, unless that exists; return `path`."""
    if not path.exists():
        Run(bench, plan, path).execute()
    return path


def remove_tilt(phase: np.ndarray, truth: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return `phase` with the tilt and the piston of `truth` inside `mask`."""
    error, size = np.exp(1j * (phase - truth)) * mask, len(phase)
    ramp = np.arange(size) * math.tau / size
    spectrum = np.abs(np.fft.fft2(error, (2 * size,) * 2))
    start = np.fft.fftfreq(2 * size, 1 / size)[
        [*np.unravel_index(spectrum.argmax(), spectrum.shape)]
    ]

    def compute_cost(cycles: np.ndarray) -> float:
        rows, columns = np.exp(-1j * np.outer(cycles, ramp))
        return -abs(rows @ error @ columns) / mask.sum()

    rows, columns = np.outer(minimize(compute_cost, start).x, ramp)
    return remove_global_phase(phase - rows[:, None] - columns, truth, mask)


def score_dataset(path: Path, options: SolverOptions) -> Row:
    """Return the mean and the worst PSNR without piston, the same without tilt, and the fits."""
    scores = []
    with open_labelled_frames(path) as frames:
        mask = frames.conditions.aperture_mask
        for _, result, truth in ScoreAccumulator(frames, options).iterate_results(ignore_progress):
            phases = (
                remove(result.phase, truth, mask) for remove in (remove_global_phase, remove_tilt)
            )
            scores.append([*(compute_psnr_db(p, truth, mask=mask) for p in phases), result.fits])
    (piston_db, tilt_db, fit_fraction), worst = np.mean(scores, 0), np.min(scores, 0)
    return {
        "piston_db": piston_db,
        "worst_image_db": worst[0],
        "tilt_db": tilt_db,
        "worst_image_tilt_db": worst[1],
        "fit_fraction": fit_fraction,
    }


def measure_fashion(seed: int, directory: Path, count: int, has_defects: bool) -> Row:
    """Return the calibration's cost and errors, and SiSPRNet's PSNR before and after it."""
    name, plan = (
        f"{'fashion' if has_defects else 'basic'}-{seed}",
        Plan(count=count, frame_px=FRAME_PX),
    )
    no_defects = OpticalDefects(PROFILE.slm.create_aperture())
    with (
        nullcontext()
        if has_defects
        else patch.object(OpticalDefects, "from_seed", lambda *_: no_defects),
        Bench(PROFILE, simulate=True, flaws=seed, calibration="none") as bench,
    ):
        before = acquire_once(bench, plan, directory / f"{name}-{count}-before.h5")
        row = calibrate_bench(bench, directory / f"{name}-calibration.h5")
        after = acquire_once(bench, plan, directory / f"{name}-{count}-after.h5")
    return row | {
        "before_db": reconstruct(before, method="sisprnet", refine=True)["psnr_db"],
        "network_db": reconstruct(after, method="sisprnet")["psnr_db"],
        "refined_db": reconstruct(after, method="sisprnet", refine=True)["psnr_db"],
    }


def measure_photographs(seed: int, directory: Path, images: Path, options: SolverOptions) -> Row:
    """Return the calibration's cost and errors, and the PSNR of `images`, with random optics."""
    profile, bit_depth = draw_profile(seed)
    with Bench(profile, simulate=True, flaws=seed, calibration="none") as bench:
        bench.simulation.camera.full_scale = 2**bit_depth - 1
        row = calibrate_bench(bench, directory / f"random-{seed}-calibration.h5")
        path = directory / f"random-{seed}-{images.resolve().name}.h5"
        acquire_once(bench, Plan(images=str(images)), path)
        jitter_elements = bench.simulation.scene.flaws.defects.jitter_elements
    sizes = {"object_px": profile.slm.object_px, "order_px": profile.optics.order_px}
    sizes |= {"sensor_px": min(profile.camera.shape_px), "bits": bit_depth}
    jitter_px = jitter_elements * profile.optics.order_px / profile.slm.object_px
    return sizes | {"jitter_px": jitter_px} | row | score_dataset(path, options)


def measure_fine_tuning(seed: int, directory: Path) -> None:
    """Fine-tune on training images and score on test images, on one uncalibrated bench."""
    training_path = directory / "train.h5"
    test_path = directory / "test.h5"
    weights = directory / "tuned.safetensors"
    with Bench(PROFILE, simulate=True, flaws=seed, calibration="none") as bench:
        Run(
            bench, Plan(images="fashion-mnist:train", count=2000, frame_px=128), training_path
        ).execute()
        Run(bench, Plan(count=100, frame_px=128), test_path).execute()
    started = time.process_time()
    train(TrainingJob(out=weights, dataset=training_path))
    seconds = time.process_time() - started
    before, after = (reconstruct(test_path, weights=name)["psnr_db"] for name in (None, weights))
    print(
        f"fine-tuning on bench {seed}: {before:.1f} to {after:.1f} dB in {seconds:.0f} core-seconds"
    )


def format_row(row: Row) -> str:
    """Return names and values, with decibels to two decimals."""
    formats = {"db": ".2f", "px": ".4g"}
    return " ".join(f"{k} {v:{formats.get(k.split('_')[-1], '.3g')}}" for k, v in row.items())


def print_table(title: str, measure_bench: Callable[[int], Row], seeds: list[int]) -> None:
    """Print a row for each seed, then each column's minimum, mean and maximum."""
    print(title, flush=True)
    rows = []
    for seed in seeds:
        rows.append(measure_bench(seed))
        print(seed, format_row(rows[-1]), flush=True)
    for statistic in (np.min, np.mean, np.max):
        values = {name: statistic([row[name] for row in rows]) for name in rows[0]}
        print(statistic.__name__, format_row(values))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(101, 111))
    parser.add_argument("--count", type=int, default=30, help="Fashion-MNIST images; 0 for none")
    parser.add_argument("--basic", action="store_true", help="Fashion-MNIST without OpticalDefects")
    parser.add_argument("--photographs", type=Path, help="a directory of images")
    parser.add_argument("--method", help="for the photographs")
    parser.add_argument("--denoiser", help="for the photographs")
    parser.add_argument("--directory", type=Path, help="keeps and reuses calibrations and datasets")
    parser.add_argument("--fine-tune", action="store_true", help="on the first bench, instead")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        if arguments.fine_tune:
            measure_fine_tuning(arguments.seeds[0], Path(temporary_directory))
            return
        (directory := arguments.directory or Path(temporary_directory)).mkdir(
            parents=True, exist_ok=True
        )
        if arguments.count:
            measure = partial(
                measure_fashion,
                directory=directory,
                count=arguments.count,
                has_defects=not arguments.basic,
            )
            print_table("Fashion-MNIST, the paper's optics", measure, arguments.seeds)
        if images := arguments.photographs:
            names = "method", "denoiser"
            options = SolverOptions(**{k: v for k in names if (v := getattr(arguments, k))})
            measure = partial(
                measure_photographs, directory=directory, images=images, options=options
            )
            print_table("Photographs, random optics", measure, arguments.seeds)


if __name__ == "__main__":
    main()
