"""Calibration files, and the one that each bench uses by default."""

import hashlib
from pathlib import Path

import numpy as np
import platformdirs

from calibration.record import Calibration
from labapp.storage import hdf5
from labapp.storage.atomic_write import OutputFile, create_hdf5
from models.common.errors import InputError

FORMAT, FORMAT_VERSION = "labapp calibration", 3


def get_latest_path(bench_name: str) -> Path:
    """Return the path of a bench's latest usable calibration."""
    digest = hashlib.sha256(bench_name.encode(errors="replace")).hexdigest()[:12]
    return platformdirs.user_data_path("labapp", appauthor=False) / f"calibration-{digest}.h5"


def write_calibration(output: OutputFile, calibration: Calibration) -> None:
    """Write the attribute `record`, and arrays that repeat parts of it for other programs."""
    from models.optics.legendre import evaluate_surface  # loads PyTorch
    from models.optics.pupil import create_bench_pupil

    bench, object_px = calibration.bench, calibration.conditions.object_px
    identity = {"format": FORMAT, "format_version": FORMAT_VERSION}
    record = {"simulated": calibration.simulated, "record": calibration.model_dump(mode="json")}
    with output.write() as temporary_path, create_hdf5(temporary_path) as file:
        hdf5.write_attributes(file, identity | record)
        file["phase_table"] = np.array(bench.phase_table_rad)
        file["beam"] = evaluate_surface(bench.log_beam, object_px).exp().numpy()
        file["wavefront"] = evaluate_surface(bench.wavefront_rad, object_px).numpy()
        file["pupil"] = create_bench_pupil(bench, object_px).numpy()
        file["hot_pixels"] = np.array(calibration.hot_pixels, int).reshape(-1, 2)


def read_calibration(path: Path) -> Calibration:
    """Read a calibration file; any damage raises InputError."""
    with hdf5.translate_read_errors(path), hdf5.open_for_reading(path) as file:
        attributes = hdf5.read_versioned_attributes(file, path, FORMAT, FORMAT_VERSION)
        try:  # versions 1 and 2 lack only optional fields
            return Calibration.parse(attributes.get("record", {}), "record")
        except InputError as error:
            raise ValueError(error) from error  # reported as damage


def read_usable_calibration(path: Path) -> Calibration:
    """Like `read_calibration`, but raise InputError if one of its steps failed."""
    calibration = read_calibration(path)
    for step, result in calibration.failures.items():
        raise InputError(f"The calibration {path} failed at its step '{step}'. {result.text}")
    return calibration
