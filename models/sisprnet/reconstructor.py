"""Reconstruction of defocused frames by SiSPRNet."""

import math
import threading
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from models.common.device import CPU, resolve_device
from models.common.errors import InputError
from models.defocus.frames import DefocusedFrames
from models.defocus.verdict import DIRECT, REFINED, assess_phases
from models.measurement import Measurement
from models.operators.decimated import DecimatedOperator
from models.optics.camera_map import CameraMap
from models.optics.conditions import ImagingConditions
from models.optics.fidelity import DataFidelity
from models.optics.geometry import REFERENCE_FULL_SCALE, FourierGeometry, ObjectKind
from models.optics.objects import resize_images
from models.optics.resampling import count_required_pixels, resample_counts
from models.optics.sensor import get_noise_floor_counts, get_saturation_counts
from models.options import SolverOptions
from models.result import FitQuality, ReconstructionResult
from models.sisprnet.refinement.basis import ObjectBasis
from models.sisprnet.refinement.phase import refine_phase
from models.sisprnet.runtimes import Array, select_runtime
from models.sisprnet.training.samples import FrameSimulator
from models.sisprnet.weights import load_weights, resolve_weights_path

MAX_SATURATED_FRACTION = 0.15
MIN_CONTRAST = 6.0
"""A crop's standard deviation, in noise floors, below which it holds little but noise."""
MIN_CROP_COVERAGE = 0.98
"""Of a resampled crop's side, which the frame must hold."""

_get_operator = lru_cache(4)(DecimatedOperator)
_get_basis = lru_cache(4)(ObjectBasis)


class SisprNetReconstructor:
    """One set of weights on the fastest runtime of one device. It is thread-safe."""

    def __init__(self, path: Path, device: torch.device) -> None:
        network, self.card = load_weights(path)
        self._device = device
        image = torch.zeros(1, 128, 128)  # a plain object, on which the runtimes are compared
        image[0, 16:116, 32:96] = torch.linspace(120, 240, 64)
        simulator = FrameSimulator.from_card(self.card, self.card.crop_px)
        example, _ = simulator.simulate_reference(image, np.random.default_rng(0))
        self._runtime, self._lock = select_runtime(network, example, device), threading.Lock()
        self.runtime = self._runtime.name
        self._settings = {"weights": path.name, "card": self.card.model_dump(mode="json")}

    def reconstruct_batch(
        self, measurement: Measurement[ImagingConditions], options: SolverOptions
    ) -> list[ReconstructionResult | InputError]:
        """The frames are read again for the misfit, so they must not change.

        If the default weights do not suit the frames, the `general` ones are run too, and each
        object gets the result of lower misfit.
        """
        conditions = measurement.geometry
        is_usable = self.card.accepts_defocus(conditions)
        if options.weights or (is_usable and self.card.is_trained_for(conditions) is not False):
            return self._run_network(measurement, options)
        general = load_reconstructor(options.updated(weights="general"))
        results = general._run_network(measurement, options)
        if not is_usable:
            return results
        return [
            min(pair, key=lambda result: getattr(result, "misfit", math.inf))
            for pair in zip(self._run_network(measurement, options), results, strict=True)
        ]

    def _run_network(
        self, measurement: Measurement[ImagingConditions], options: SolverOptions
    ) -> list[ReconstructionResult | InputError]:
        card, conditions = self.card, measurement.geometry
        card.require_compatible(conditions)
        if options.refine and card.object_kind != "phase-only":
            raise InputError("`refine` is for phase-only objects, and these weights are not.")
        stride_px = _compute_stride_px(conditions.geometry, card.geometry)
        crops = extract_crops(measurement, card.crop_px, stride_px)
        full_scale = measurement.full_scale or REFERENCE_FULL_SCALE
        checked, side_px = crops, round(card.crop_px * abs(stride_px))
        if stride_px != 1:  # Resampling clamps the counts, and lowers their noise.
            checked = conditions.crop_frames(measurement.frames[:, 0], side_px, CPU)[0].numpy()
        errors = [_check_crop(crop, full_scale) for crop in checked]
        if not (indices := [index for index, error in enumerate(errors) if not error]):
            return list(filter(None, errors))
        with self._lock:
            outputs = self._runtime(crops[indices] * (REFERENCE_FULL_SCALE / full_scale))
        if stride_px < 0:
            outputs[:, 1] *= -1
        if outputs.shape[-1] != conditions.object_px:
            resized = resize_images(torch.from_numpy(outputs).flatten(0, 1), conditions.object_px)
            outputs = resized.unflatten(0, (-1, 2)).numpy()
        # The network learnt the piston from its training objects' background.
        knows_piston = card.knows_global_phase and card.is_trained_for(conditions) is not False
        kinds = card.object_kind, knows_piston, options.refine
        batch = _Batch(measurement.select_objects(indices), outputs, *kinds, self._device)
        if options.refine:
            get_basis = partial(_get_basis, card.sketch_px, conditions.object_px)
            basis = get_basis(card.trained_range if knows_piston else None, self._device)
            is_assumed = knows_piston and conditions.phase_range is None
            unlimited = get_basis(None, self._device) if is_assumed else None
            phase = torch.from_numpy(outputs[:, 1:]).to(self._device)
            outputs[:, 1:] = refine_phase(phase, basis, *batch.problem, unlimited).cpu().numpy()
        details = self.runtime, knows_piston
        settings = options.model_dump(exclude_none=True) | self._settings | {"crop_px": side_px}
        results = (
            ReconstructionResult(
                modulus, angle, partial(batch.assess_fit, index), *details, 0, settings
            )
            for index, (modulus, angle) in enumerate(outputs)
        )
        return [error or next(results) for error in errors]


@dataclass
class _Batch:
    """Computes the misfits of a batch of outputs together, and only on demand."""

    measurement: Measurement[ImagingConditions]
    outputs: Array
    object_kind: ObjectKind
    knows_piston: bool
    is_refined: bool
    device: torch.device

    @cached_property
    def problem(self) -> tuple[DecimatedOperator, DataFidelity]:
        frames, full_scale = self.measurement.frames, self.measurement.full_scale
        operator = _get_operator(self.measurement.geometry, min(frames.shape[2:]), self.device)
        return operator, operator.create_fidelity(frames, full_scale or REFERENCE_FULL_SCALE)

    @cached_property
    def qualities(self) -> list[FitQuality]:
        frames = DefocusedFrames(self.measurement, self.device)
        amplitude, phase = torch.from_numpy(self.outputs).to(self.device).chunk(2, dim=1)
        if not self.knows_piston:
            phase = phase + frames.estimate_piston(phase)
        modulus = None if self.object_kind == "phase-only" else amplitude
        return assess_phases(frames, phase, REFINED if self.is_refined else DIRECT, modulus)

    def assess_fit(self, index: int) -> FitQuality:
        return self.qualities[index]


def load_reconstructor(options: SolverOptions) -> SisprNetReconstructor:
    """Return the reconstructor for `options`, compiled once for each version of its weights."""
    path = resolve_weights_path(options.weights)
    version = path.is_file() and path.stat().st_mtime_ns
    return _load_reconstructor(path, version, resolve_device(options.device))


def extract_crops(
    measurement: Measurement[ImagingConditions], crop_px: int, stride_px: float = 1
) -> Array:
    """Return the rectified centres of defocused frames, (objects, crop_px, crop_px) counts.

    `stride_px` is the spacing of their samples in ideal pixels; a negative one rotates them by pi.
    """
    frames, conditions = measurement.frames[:, 0], measurement.geometry
    side_px = int(crop_px * abs(stride_px))
    if min(shape := frames.shape[1:]) < side_px * (1 if stride_px == 1 else MIN_CROP_COVERAGE):
        raise InputError(f"SiSPRNet needs frames of at least {side_px}x{side_px}, got {shape}.")
    if stride_px == 1:
        return conditions.rectify_frames(frames, crop_px, measurement.full_scale, CPU).numpy()
    required_px = count_required_pixels(crop_px, abs(stride_px))
    counts, origin_px = conditions.crop_frames(frames, required_px, CPU)
    margin_px = max(required_px - min(counts.shape[1:]), 0)  # The edge is repeated, if need be.
    camera = CameraMap.from_parameters(conditions.bench, [px - margin_px for px in origin_px])
    counts = F.pad(counts[:, None], [margin_px] * 4, "replicate")
    samples = resample_counts(counts, math.inf, camera, crop_px, stride_px).intensity
    return samples[:, 0].clamp_(0, measurement.full_scale or REFERENCE_FULL_SCALE).numpy()


def _compute_stride_px(geometry: FourierGeometry, trained: FourierGeometry) -> float:
    """Return the camera pixels per pixel of a training frame; negative for the opposite lens.

    Under the opposite lens, an object's frame is that of its negative, rotated by pi.
    """
    sign = geometry.curvature_rad_px2 * trained.curvature_rad_px2
    return math.copysign(geometry.oversampling / trained.oversampling, sign)


@lru_cache(4)
def _load_reconstructor(path: Path, _version: int, device: torch.device) -> SisprNetReconstructor:
    return SisprNetReconstructor(path, device)


def _check_crop(crop: Array, full_scale: float) -> InputError | None:
    if (peak := crop.max()) > full_scale:
        return InputError(
            f"The frame reaches {peak:g}, but {int(full_scale).bit_length()}-bit counts end at "
            f"{full_scale:g}. Set full_scale to the camera's maximum count."
        )
    level = get_saturation_counts(full_scale)
    saturated = np.count_nonzero(crop >= level) / crop.size if peak >= level else 0
    if saturated > MAX_SATURATED_FRACTION:
        return InputError(
            f"{saturated:.0%} of the frame's centre is saturated: reduce the exposure."
        )
    if crop.std() < MIN_CONTRAST * get_noise_floor_counts(full_scale):
        return InputError(
            "The frame's centre is too dark to reconstruct. It must hold raw counts: "
            "check the beam, or increase the exposure."
        )
    return None
