"""The one entry point of reconstruction: files, the live view and `evaluate` all call `solve`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from models.common.device import get_device_name, resolve_device
from models.common.errors import InputError
from models.common.memory import split_batch
from models.common.progress import ProgressCallback, ignore_progress
from models.common.validation import require_numbers
from models.lpr.cdp import reconstruct_cdp
from models.lpr.slm import reconstruct_slm
from models.lpr.solver import StagedSolver
from models.measurement import CdiGeometry, CdpGeometry, Measurement
from models.networks import NETWORK_METHODS, Networks, select_network
from models.optics.conditions import ImagingConditions
from models.optics.microscope import FpmGeometry
from models.optics.microscope_modes import ColourFpmGeometry, DpcGeometry
from models.options import SolverOptions
from models.result import ReconstructionResult
from models.unrolled.search import LiveState

_FRAME_PIXELS_PER_OBJECT_PIXEL = 40
"""Iterations use decimated frames, so only unusually large ones limit the batch size."""


def solve(
    measurement: Measurement[Any],
    options: SolverOptions,
    on_progress: ProgressCallback = ignore_progress,
    networks: Networks | None = None,
    live: LiveState | None = None,
) -> list[ReconstructionResult | InputError]:
    """Return each object's result, or the reason why its frames were rejected.

    Iterative methods report each iteration, with a preview that returns a result when called.
    `networks` are already loaded; by default the current version of the weights is used.
    """
    geometry, options = measurement.geometry, resolve_options(options, measurement.geometry)
    if measurement.truth is not None:
        measurement = replace(measurement, truth=None)
    if measurement.valid is not None and not np.isfinite(measurement.frames).all():
        measurement = replace(
            measurement, frames=np.where(measurement.valid, measurement.frames, 0)
        )
    results: dict[int, ReconstructionResult | InputError] = {}
    for index, frames in enumerate(measurement.frames):
        try:
            require_numbers("frames", frames)
        except InputError as error:
            results[index] = error
    indices = [index for index in range(len(measurement)) if index not in results]
    chunks = [slice(index, index + 1) for index in range(len(indices))]
    if isinstance(geometry, ImagingConditions) and len(indices) > 1:
        frame_pixels = measurement.frames[0].size // _FRAME_PIXELS_PER_OBJECT_PIXEL
        pixel_count = max(geometry.frame_count * geometry.object_px**2, frame_pixels)
        chunks = split_batch(len(indices), pixel_count, resolve_device(options.device))
    if options.method in NETWORK_METHODS and not networks:
        networks = Networks.from_options(options)
    for chunk in chunks:
        batch = measurement.select_objects(indices[chunk])
        solved = (
            networks.reconstruct_batch(batch, options, on_progress, live)
            if networks
            else _solve_iteratively(batch, StagedSolver(options, on_progress))
        )
        results.update(zip(indices[chunk], solved, strict=True))
    return [results[index] for index in range(len(measurement))]


def solve_single(
    measurement: Measurement[Any],
    options: SolverOptions,
    on_progress: ProgressCallback = ignore_progress,
    networks: Networks | None = None,
    live: LiveState | None = None,
) -> ReconstructionResult:
    """Like `solve` for a measurement of one object, but a rejection is raised."""
    [result] = solve(measurement, options, on_progress, networks, live)
    if isinstance(result, InputError):
        raise result
    return result


def resolve_options(options: SolverOptions, geometry: object) -> SolverOptions:
    """Fill in the default method for `geometry`, and reject options that do not suit it."""
    is_slm = isinstance(geometry, ImagingConditions)
    is_defocused = isinstance(geometry, ImagingConditions) and geometry.masks is None
    if options.method in (None, "auto"):
        method = "lpr"
        if isinstance(geometry, ImagingConditions) and is_defocused:
            method = select_network(options, geometry)
        options = options.updated(method=method, refine=options.refine and method != "unrolled")
    if options.method in NETWORK_METHODS and not is_defocused:
        title = "SiSPRNet" if options.method == "sisprnet" else "The unrolled network"
        raise InputError(f"{title} takes defocused frames; these need `method=lpr`.")
    if options.method == "auto" and options.denoiser:
        raise InputError("`denoiser` applies to lpr; defocused frames get a network by default.")
    if options.real and is_slm:
        raise InputError("`real` does not apply to the SLM bench, whose objects are phase-only.")
    if options.seed is not None and not isinstance(geometry, CdiGeometry):
        raise InputError("`seed` applies only to CDI, which has random starts; leave it out.")
    if options.led_orientation and not isinstance(geometry, FpmGeometry):
        raise InputError("`led_orientation` applies only to FPM; leave it out.")
    if options.seed is None and isinstance(geometry, CdiGeometry):
        options = options.updated(seed=0)
    if options.method == "lpr" and not options.denoiser:
        return options.updated(denoiser="ffdnet")
    return options


def load_runtime(options: SolverOptions, conditions: ImagingConditions) -> str:
    """Load and compile what `solve` will need for `conditions`; return the runtime's name."""
    if (options := resolve_options(options, conditions)).method in NETWORK_METHODS:
        return Networks.from_options(options).load_runtime(conditions)
    return get_device_name(StagedSolver(options, ignore_progress).device)


def _solve_iteratively(
    measurement: Measurement[Any], solver: StagedSolver
) -> Sequence[ReconstructionResult | InputError]:
    match measurement.geometry:
        case ImagingConditions():
            return reconstruct_slm(measurement, solver)
        case CdpGeometry():
            return [reconstruct_cdp(measurement, solver)]
        case CdiGeometry():
            from models.lpr.cdi import reconstruct_cdi  # imports SciPy, which is slow

            return [reconstruct_cdi(measurement, solver)]
        case ColourFpmGeometry():
            from models.lpr.colour import reconstruct_colour  # likewise

            return [reconstruct_colour(measurement, solver)]
        case DpcGeometry():
            from models.lpr.dpc.reconstruct import reconstruct_dpc  # likewise

            return [reconstruct_dpc(measurement, solver)]
        case _:
            from models.lpr.fpm.reconstruct import reconstruct_fpm  # likewise

            return [reconstruct_fpm(measurement, solver)]
