"""Start-up time and display rates: `python -m benchmarks.window [--minutes 30]`."""

import argparse
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.processes import get_process_age_s, run_python

REPEAT_COUNT = 5
FRAME_COUNT = 1000


def measure_startup(directory: Path | None) -> None:
    """Print the time to the first result of a run into `directory`, or else of the Align tab."""
    from benchmarks.clicks import click_button, open_window, start_run, wait_until
    from drivers.clock import RealClock

    with open_window(RealClock) as window:
        print(get_process_age_s())
        if directory:
            start_run(window, directory / "first.h5", 100, "fashion-mnist:sample")
            views = window.acquire.views
        else:
            window.select_tab("align")
            window.align.reconstruct.click()
            click_button(window, window.align.pattern_buttons["image"])
            views = window.align.results
        wait_until(window, lambda: views.reconstruction.image_item.image is not None)
        print(get_process_age_s())


def measure_throughput(directory: Path) -> None:
    """Print the rates without device delays, where frames arrive faster than they are drawn."""
    from benchmarks.clicks import open_window, start_run, wait_until

    with open_window() as window:
        views, update_counts = window.acquire.views, Counter[str]()
        for name in ("camera", "reconstruction"):
            image_item = getattr(views, name).image_item
            image_item.sigImageChanged.connect(lambda name=name: update_counts.update([name]))
        start_run(window, directory / "throughput.h5", FRAME_COUNT)
        wait_until(window, lambda: update_counts["reconstruction"])
        update_counts.clear()
        started = time.perf_counter()
        stall_s = wait_until(window, lambda: not window.controller.busy_reason)
        seconds = time.perf_counter() - started
        print(
            FRAME_COUNT / seconds,
            update_counts["camera"] / seconds,
            update_counts["reconstruction"] / seconds,
        )
        print(1e3 * stall_s)


def measure_resources(directory: Path, minutes: float) -> None:
    """Print memory, threads and handles six times during a run with real device delays."""
    import psutil

    from benchmarks.clicks import open_window, start_run, wait_until
    from drivers.clock import RealClock

    process = psutil.Process()
    with open_window(RealClock) as window:
        start_run(window, directory / "long.h5", round(600 * minutes), "fashion-mnist:train")
        started = time.monotonic()
        for sample in range(1, 7):
            deadline = started + 10 * minutes * sample
            wait_until(window, lambda deadline=deadline: time.monotonic() > deadline)
            print(
                f"{minutes * sample / 6:g} min: {process.memory_info().rss / 1e6:.0f} MB, "
                f"{process.num_threads()} threads, {process.num_fds()} handles; "
                f"{window.acquire.job.progress_bar.value()} frames"
            )


def _print_medians(names: list[str], samples: list[list[float]]) -> None:
    for name, values in zip(names, zip(*samples, strict=True), strict=True):
        print(f"{name}: {statistics.median(values):.3g} ({min(values):.3g} to {max(values):.3g})")


def _run_part(part: str) -> list[float]:
    return [float(word) for word in run_python("-m", __spec__.name, "--part", part).output.split()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, help="check for leaks for this long instead")
    parser.add_argument("--part", help=argparse.SUPPRESS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        if options.part == "resources":
            measure_resources(directory, options.minutes)
        elif options.part == "throughput":
            measure_throughput(directory)
        elif options.part:
            measure_startup(directory if options.part == "a run" else None)
        elif options.minutes:
            arguments = "--part", "resources", "--minutes", options.minutes
            print(run_python("-m", __spec__.name, *arguments).output)
        else:
            run_python(
                "-m", "labapp", "acquire", "--simulate", "--count", 8, "--out", directory / "a.h5"
            )
            for command in (["--help"], ["info", directory / "a.h5"]):
                samples = [
                    [run_python("-m", "labapp", *command).seconds] for _ in range(REPEAT_COUNT)
                ]
                _print_medians([f"labapp {command[0]}, s"], samples)
            for part in ("the Align tab", "a run"):
                names = ["window shown, s", f"first reconstruction of {part}, s"]
                _print_medians(names, [_run_part(part) for _ in range(REPEAT_COUNT)])
            names = [f"{name}/s" for name in ("frames", "camera views", "reconstructions")]
            _print_medians(
                [*names, "longest stall, ms"], [_run_part("throughput") for _ in range(3)]
            )


if __name__ == "__main__":
    main()
