"""Every feature by every route, at two sizes: `python -m benchmarks.features DATA_DIRECTORY`.

Each runs in a process of its own. The command line's time includes starting and importing.
"""

import argparse
import tempfile
import time
from pathlib import Path

import labapp
from benchmarks.jobs import JOBS, Job
from benchmarks.processes import run_python

ROUTES = "baseline", "window", "api", "command"


def time_job(job: Job, route: str) -> float:
    """Run `job` in this process; return the seconds that it took."""
    if route == "window":
        from benchmarks.clicks import open_window

        with open_window(flaws=job.flaws) as window:
            start_time = job.run_window(window)
            return time.perf_counter() - start_time
    for name in labapp.__all__:  # imported before the clock starts
        getattr(labapp, name)
    start_time = time.perf_counter()
    getattr(job, f"run_{route}")()
    return time.perf_counter() - start_time


def measure_route(job: Job, route: str) -> str:
    """Run `job` in a child process; return its time and peak memory as text."""
    job.out.unlink(missing_ok=True)
    job.out.with_suffix(".csv").unlink(missing_ok=True)
    if route == "command":
        run = run_python(
            "-m", "labapp", *job.list_arguments(), *(["--out", job.out] if job.suffix else [])
        )
        seconds = run.seconds
    else:
        run = run_python("-m", __spec__.name, job.out, "--one", type(job).__name__, job.size, route)
        seconds = float(run.output)
    return f"{route} {seconds:.2f} s, {run.peak_mb:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--sizes", nargs="+", type=int, help="in place of each job's own")
    parser.add_argument("--one", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        name, size, route = options.one
        print(time_job(JOBS[name](int(size), options.data), route))
        return
    with tempfile.TemporaryDirectory() as directory:
        for name in options.jobs:
            job_class = JOBS[name]
            for size in options.sizes or job_class.sizes:
                job = job_class(size, Path(directory, f"{name}-{size}{job_class.suffix}"))
                job.prepare_input(options.data.resolve())
                routes = [
                    route for route in ROUTES if route == "command" or hasattr(job, f"run_{route}")
                ]
                results = [measure_route(job, route) for route in routes]
                print(f"{name}, {size:,} {job.unit}: {'; '.join(results)}", flush=True)


if __name__ == "__main__":
    main()
