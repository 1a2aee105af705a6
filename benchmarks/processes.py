"""Timing programs from outside, on Linux, without touching the user's own settings."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
WITHOUT_AVX512 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}
"""Variables that disable AVX-512, and thus bfloat16, in PyTorch and OpenVINO."""


class ProcessResult(NamedTuple):
    output: str
    seconds: float
    peak_mb: float


def run_python(
    *arguments: object, interpreter: Path | None = None, **variables: str
) -> ProcessResult:
    """Run Python until it exits. Its standard error is shown only if it fails."""
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile("w+") as errors:
        xdg_variables = {f"XDG_{kind}_HOME": home for kind in ("CONFIG", "DATA", "STATE")}
        environment = {"QT_QPA_PLATFORM": "offscreen", **os.environ, **xdg_variables, **variables}
        command, start_time = [interpreter or sys.executable, *map(str, arguments)], time.time()
        process = subprocess.Popen(
            command,
            cwd=ROOT,
            env=environment | {"STARTED_AT": str(start_time)},
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        )
        output, (_, status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
        seconds = time.time() - start_time
        if status:
            errors.seek(0)
            raise SystemExit(f"{' '.join(map(str, command))} failed:\n{errors.read()}")
    return ProcessResult(output.strip(), seconds, usage.ru_maxrss / 1024)


def get_process_age_s() -> float:
    """Return the seconds since `python` started this process."""
    return time.time() - float(os.environ["STARTED_AT"])
