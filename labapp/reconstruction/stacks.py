"""Reconstruction of stacks: FPM datasets, and the files of other programs."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import numpy as np

from calibration.record import Calibration
from labapp.importers.acquired import find_damaged_frames, read_fpm_dataset
from labapp.importers.hints import StackHints
from labapp.importers.led_table import find_adjacent_table
from labapp.importers.reader import import_stack
from labapp.importers.source import StackSource
from labapp.storage import layout
from labapp.storage.atomic_write import OutputFile
from labapp.storage.dataset import Dataset
from labapp.storage.hdf5 import read_format
from labapp.storage.results import create_result_file
from labapp.storage.screening import FAILED_CHECKSUM, require_same_bench
from models.common.errors import InputError
from models.common.progress import Progress, ProgressCallback
from models.measurement import Array, Measurement
from models.optics.microscope import FpmGeometry
from models.options import SolverOptions
from models.result import ReconstructionResult, Verdict
from models.solve import resolve_options, solve_single


def reconstruct_stack(
    source: Path,
    output: OutputFile | None,
    options: SolverOptions,
    calibration: Calibration | None,
    hints: StackHints | None,
    on_progress: ProgressCallback,
) -> dict[str, Any]:
    """Reconstruct `source` into `output`, and return a summary, which reports the worst object."""
    rejections: dict[int, str] = {}
    if read_format(source) == layout.FORMAT:
        with Dataset(source) as dataset:
            if calibration:
                require_same_bench(calibration, dataset.header)
            measurements: list[Measurement[Any]] = [read_fpm_dataset(dataset, calibration)]
            calibration = calibration or dataset.header.calibration
            rejections = dict.fromkeys(find_damaged_frames(dataset), FAILED_CHECKSUM)
        origin: dict[str, Any] = {"dataset": layout.FRAMES, "modality": dataset.header.plan.mode}
    else:
        measurements, origin = _import_measurements(
            StackSource(source, hints or StackHints()), output
        )
    first, object_count = measurements[0], len(measurements)
    geometry, options = first.geometry, resolve_options(options, first.geometry)
    if output:
        pixel_count = first.frames[0, 0].size * getattr(geometry, "upsampling", 1) ** 2
        output.require_space(8 * object_count * pixel_count)
    started = time.perf_counter()
    results = _solve_objects(measurements, options, on_progress, rejections)
    worst = max(results.values(), key=lambda r: (get_args(Verdict).index(r.verdict), r.misfit))
    assessment = {"verdict": worst.verdict, "advice": worst.advice or None}
    attributes = create_attributes(options, source, first.simulated, calibration)
    attributes.update(origin, **assessment, settings=worst.settings, refused=rejections or None)
    if isinstance(geometry, FpmGeometry):
        attributes.update(
            pixel_size_m=worst.settings["pixel_m"], wavelength_m=geometry.wavelength_m
        )
    shape = np.max([result.phase.shape for result in results.values()], axis=0)
    with create_result_file(output, object_count, attributes) as write_row:
        for index, result in results.items():
            write_row(index, _collect_arrays(result, shape))
    return {
        **origin,
        "method": options.title,
        "runtime": worst.runtime,
        "simulated": first.simulated,
        "objects": len(results),
        "shape": tuple(shape.tolist()),
        "misfit": worst.misfit,
        "not_fitting": sum(not result.fits for result in results.values()),
        **assessment,
        "rounds": worst.iteration_count,
        "seconds": time.perf_counter() - started,
        "settings": worst.settings,
        "refused": rejections,
    }


def _import_measurements(
    source: StackSource, output: OutputFile | None
) -> tuple[list[Measurement[Any]], dict[str, Any]]:
    if output:  # rejects an output among the inputs that the user did not name
        path = source.frames.path
        inputs = path, find_adjacent_table(path), *source.companion_files.values()
        OutputFile(output.path, overwrite=True, inputs=inputs)
    stack = import_stack(source)
    origin = {"dataset": stack.dataset, "modality": source.modality, "input": stack.details}
    return stack.measurements, origin


def _solve_objects(
    measurements: list[Measurement[Any]],
    options: SolverOptions,
    on_progress: ProgressCallback,
    rejections: dict[int, str],
) -> dict[int, ReconstructionResult]:
    """Add the objects that cannot be solved to `rejections`; raise if that is all of them."""
    if len(measurements) == 1:
        return {0: solve_single(measurements[0], options, on_progress)}

    def report_progress(progress: Progress[Any]) -> None:
        stage = "reconstructing objects"
        on_progress(replace(progress, stage=stage, done=index, total=len(measurements)))

    results = {}
    for index, measurement in enumerate(measurements):
        try:
            results[index] = solve_single(measurement, options, report_progress)
        except InputError as error:
            rejections[index] = str(error)
    if not results:
        raise InputError(rejections[0])
    return results


def _collect_arrays(result: ReconstructionResult, shape: Array) -> dict[str, Any]:
    """Pad the images with zeros to `shape`, since each object has its own support."""
    arrays = {name: getattr(result, name) for name in ("phase", "amplitude", "misfit", "fits")}
    arrays |= result.extras
    if (padding := shape - result.phase.shape).any():
        for name in arrays.keys() & {"phase", "amplitude", "support"}:
            arrays[name] = np.pad(arrays[name], [(0, width) for width in padding])
    return arrays


def create_attributes(
    options: SolverOptions, source: Path, simulated: bool, calibration: Calibration | None
) -> dict[str, Any]:
    """Return the root attributes that every result file has."""
    return {
        "method": options.title,
        "source": source.name,
        "simulated": simulated,
        "calibration": calibration and calibration.remove_plots().model_dump(mode="json"),
    }
