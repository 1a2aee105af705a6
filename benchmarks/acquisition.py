"""Speed and memory of acquisition: `python -m benchmarks.acquisition`."""

import argparse
import math
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from drivers.clock import RealClock
from labapp.acquisition.run import Run
from labapp.bench import Bench
from labapp.plan import Plan
from labapp.storage import layout
from labapp.storage.dataset import Dataset
from labapp.storage.dataset_writer import DatasetWriter
from models.common.progress import Progress

IMAGES = "fashion-mnist:test"
SIMULATED_COUNTS = 500, 5000
PACED_COUNT = 1000
SENSOR_SHAPE = 1200, 1920
WRITTEN_COUNT, WRITE_REPEAT_COUNT = 500, 3


def measure_simulated_rate(path: Path) -> None:
    """Whole frames from the simulated bench, each run in a process of its own."""
    for count in SIMULATED_COUNTS:
        with multiprocessing.get_context("spawn").Pool(1) as process:
            seconds, peak_bytes = process.apply(_time_simulated_run, (path, count))
        path.unlink()
        print(
            f"simulated, {count} frames of 762x762: {count / seconds:.0f} frames/s, "
            f"peak memory {peak_bytes / 1e6:.0f} MB"
        )


def measure_real_time_rate(path: Path) -> None:
    """A run with default settings on the real-time clock, against its lower bound."""
    stage_starts: dict[str, float] = {}

    def record_stage_start(progress: Progress[object]) -> None:
        stage_starts.setdefault(progress.stage, time.perf_counter())

    with Bench(simulate=True, clock=RealClock()) as bench:
        run, started = Run(bench, Plan(images=IMAGES, count=PACED_COUNT), path), time.perf_counter()
        exposure_s = run.execute(record_stage_start).exposure_s
        ended, refresh_hz = time.perf_counter(), bench.slm.refresh_hz
    assert exposure_s
    busy_s = bench.profile.slm.settle_s + exposure_s
    period_s = math.ceil(busy_s * refresh_hz) / refresh_hz
    frame_s = (ended - stage_starts["acquiring"]) / PACED_COUNT
    print(f"real time, {PACED_COUNT} frames: {frame_s * 1e3:.2f} ms each, until all is on the disk")
    print(f"  {frame_s / busy_s:.4f} x settling + exposure, {busy_s * 1e3:.2f} ms")
    print(f"  {frame_s / period_s:.4f} x the same in whole refreshes, {period_s * 1e3:.2f} ms")
    print(
        f"  preparing took {stage_starts['acquiring'] - started:.1f} s, once; with it, "
        f"{(ended - started) / PACED_COUNT / busy_s:.3f} x settling + exposure"
    )


def measure_write_rate(path: Path) -> None:
    """Whole sensor frames into a dataset, and the same bytes into a plain file."""
    frames = np.random.default_rng(0).integers(0, 4096, (8, *SENSOR_SHAPE), np.uint16)
    with Bench(simulate=True) as bench:
        Run(bench, Plan(count=1, frame_px=128), path).execute()
    with Dataset(path) as dataset:
        header = dataset.header

    def write_dataset() -> None:
        layout.create_dataset(path, header, WRITTEN_COUNT, {"frames": frames[0]}, {})
        with DatasetWriter(path) as writer:
            for index in range(WRITTEN_COUNT):
                writer.add_frame(index, {"frames": frames[index % len(frames)]})

    def write_plain_file() -> None:
        with path.open("wb") as file:
            for index in range(WRITTEN_COUNT):
                file.write(frames[index % len(frames)].data)
            file.flush()
            os.fsync(file.fileno())

    print(f"writing {WRITTEN_COUNT} frames of 1920x1200")
    for write in [write_dataset, write_plain_file] * WRITE_REPEAT_COUNT:
        path.unlink()
        started = time.perf_counter()
        write()
        rate = WRITTEN_COUNT / (time.perf_counter() - started)
        label = write.__name__.replace("_", " ")
        print(f"  {label}: {rate:.0f} frames/s, {rate * frames[0].nbytes / 1e6:.0f} MB/s")


def _time_simulated_run(path: Path, count: int) -> tuple[float, int]:
    started = time.perf_counter()
    with Bench(simulate=True) as bench:
        assert Run(bench, Plan(images=IMAGES, count=count), path).execute().complete
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.perf_counter() - started, peak * (1 if sys.platform == "darwin" else 1024)


def main() -> None:
    parts = {
        "simulated": measure_simulated_rate,
        "paced": measure_real_time_rate,
        "writer": measure_write_rate,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument(
        "--directory", help="where to write 6.3 GB; by default the temporary directory"
    )
    options = parser.parse_args()
    for name in [options.only] if options.only else parts:
        with tempfile.TemporaryDirectory(dir=options.directory) as directory:
            parts[name](Path(directory, "dataset.h5"))


if __name__ == "__main__":
    main()
