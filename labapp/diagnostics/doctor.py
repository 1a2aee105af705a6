"""Checks the devices, Qt, the disk and the GPU of this computer."""

import os
import tempfile
import time
from pathlib import Path
from typing import Any

import torch

from drivers.discovery import CheckResult, discover_devices
from labapp.diagnostics.qt_libraries import describe_missing_libraries
from labapp.locks import get_bench_key, hold_lock
from labapp.profile import Profile
from labapp.storage.atomic_write import OutputFile, get_free_bytes
from models.common.errors import InputError

CAMERA_BYTES_PER_S = 184e6
"""The Kiralux's highest data rate, which the disk should sustain."""
_TRIAL_BYTES = 64_000_000


def run_checks(profile: Profile, directory: Path) -> tuple[list[CheckResult], dict[str, Any]]:
    """Return all results, and initial profile sections. The disk is tested in `directory`."""
    with hold_lock(get_bench_key(profile.name)):
        report = discover_devices(profile.slm, profile.camera, profile.leds)
    remedy = describe_missing_libraries()
    report.add_result("Window", "Qt cannot start" if remedy else "Qt can start", remedy)
    report.add_result("Disk", *_check_disk(directory))
    return [*report.results, _check_gpu()], report.profile


def write_profile(output: OutputFile, sections: dict[str, Any]) -> None:
    """Write the profile `sections` that `run_checks` returned."""
    profile = Profile.parse(sections, "In the discovered settings")
    with output.write() as temporary_path:
        temporary_path.write_text(profile.to_toml(), encoding="utf-8")


def _check_disk(directory: Path) -> tuple[str, str | None]:
    """Return the result's text, and a remedy if the check fails."""
    try:
        # On Windows, tempfile retries without end in a directory whose ACL denies writing.
        OutputFile(directory / f"labapp-doctor-{os.getpid()}.h5")
        with tempfile.TemporaryFile(dir=directory) as file:
            data, start_s = os.urandom(_TRIAL_BYTES), time.perf_counter()
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
            bytes_per_s = _TRIAL_BYTES / (time.perf_counter() - start_s)
    except (InputError, OSError) as error:
        cause = f"{directory}: {error.strerror}" if isinstance(error, OSError) else str(error)
        return cause, "Choose another `folder`."
    free_gb = get_free_bytes(directory / "dataset.h5") / 1e9
    text = f"{directory.resolve()} writes {bytes_per_s / 1e6:.0f} MB/s, with {free_gb:.0f} GB free"
    remedy = f"The camera can send {CAMERA_BYTES_PER_S / 1e6:.0f} MB/s: acquire to a local SSD."
    return text, remedy if bytes_per_s < CAMERA_BYTES_PER_S else None


def _check_gpu() -> CheckResult:
    if torch.cuda.is_available():
        return CheckResult("GPU", True, torch.cuda.get_device_name())
    cause = "no NVIDIA driver responds" if torch.version.cuda else "this PyTorch has no CUDA"
    remedy = "None is needed. To use an NVIDIA card, see 'CUDA' in docs/installing.md."
    return CheckResult("GPU", True, f"none in use: {cause}", remedy)
