"""Runs that show images on the SLM, with a defocus kernel or with CDP masks."""

import hashlib
import math
from collections.abc import Sequence
from functools import cache, cached_property, partial

import numpy as np
import torch
from torch import Tensor

from drivers.slm import Grey
from labapp.acquisition.capture import CaptureRequest
from labapp.acquisition.modes.base import AcquisitionMode
from labapp.bench import Bench
from labapp.images import open_images
from labapp.plan import Plan
from labapp.storage import layout
from models.common.progress import Progress, ProgressCallback
from models.common.tensors import to_phasor
from models.optics.geometry import FourierGeometry
from models.optics.legendre import evaluate_surface
from models.optics.objects import (
    create_kernel_phase,
    create_object_phase,
    create_pixel_offsets,
    phase_to_grey,
)

EXPOSURE_SAMPLE_COUNT = 20
MASK_BLOCK_COUNT, MIN_MASK_BLOCK_PX, MAX_MASK_BLOCK_PX = 16, 4, 8
"""A CDP mask has this many blocks along a side, as far as these limits on their size allow."""
CODE_SPOT_PX, CODE_OFFSETS_PX = 40, ((-30, -30), (-30, 30), (30, 10))
"""A code is a lens and a tilt that illuminate a square of binned pixels at one of the offsets."""


class SlmMode(AcquisitionMode):
    """Each image becomes a phase object, and is shown with each mask's phase added."""

    devices = "slm", "camera"
    mean_exposure_factor = 1.0

    def __init__(self, plan: Plan, bench: Bench, image_count: int | None = None) -> None:
        geometry = bench.profile.create_geometry(plan.defocus_focal_mm)
        self._geometry, self.frame_scale = geometry, geometry.frame_scale
        size_px, frame_px = geometry.object_px, plan.frame_px or bench.profile.max_frame_px
        self.bin_px = max(min(round(self.frame_scale), frame_px // layout.REFERENCE_PX), 1)
        if plan.mode == "cdp":
            self._masks = _create_block_masks(plan.masks, size_px)
            self.constants = {layout.MASKS: to_phasor(self._masks).numpy()}
        else:
            self._masks = create_kernel_phase(geometry)[None]
            self.constants = {layout.KERNEL_PHASE: self._masks[0].numpy()}
        self._phase_range = plan.phase_range
        self._get_images = cache(partial(open_images, plan.images))
        self._object_count = plan.count_objects(image_count or len(self._get_images()))
        self.count = self._object_count * len(self._masks)
        parameters = bench.nominal.get_parameters(bench.calibration)
        self._lut = parameters.create_lut()
        self._wavefront = evaluate_surface(parameters.wavefront_rad, size_px)
        # There is no shutter: a diffuser spreads the light, and the exposure is the minimum.
        diffuser = self._create_pattern(_draw_phases(1, size_px, seed=0)[0])
        self.darks = [CaptureRequest(diffuser, exposure_factor=0)]
        self.row_template = {layout.PATTERNS: diffuser, layout.OBJECT_PHASE: self._masks[0].numpy()}

    @cached_property
    def codes(self) -> Sequence[CaptureRequest]:  # type: ignore[override]
        phases = _create_codes(self._geometry, self.bin_px)
        return [CaptureRequest(self._create_pattern(phase)) for phase in phases]

    def create_request(self, index: int) -> CaptureRequest:
        image_index, mask_index = divmod(index, len(self._masks))
        image = torch.from_numpy(self._get_images().read_image(image_index))
        phase = create_object_phase(image[None], self._phase_range, self._geometry.object_px)[0]
        pattern = self._create_pattern(phase + self._masks[mask_index])
        return CaptureRequest(pattern, truth={layout.OBJECT_PHASE: phase.numpy()})

    def get_source_name(self, index: int) -> str:
        return self._get_images().get_name(index // len(self._masks))

    def sample_requests(self) -> Sequence[CaptureRequest]:
        indices = np.linspace(0, self.count - 1, min(EXPOSURE_SAMPLE_COUNT, self.count))
        return [self.create_request(round(index)) for index in indices]

    def compute_fingerprint(self, on_progress: ProgressCallback) -> str:
        digest = hashlib.sha256()
        for index in range(self._object_count):
            digest.update(self._get_images().read_image(index).tobytes())
            on_progress(Progress("checking images", index + 1, self._object_count))
        return digest.hexdigest()

    def _create_pattern(self, phase: Tensor) -> Grey:
        return self._lut[phase_to_grey(phase - self._wavefront).numpy()]


def _create_codes(geometry: FourierGeometry, bin_px: int) -> list[Tensor]:
    """Return the codes' phases. Their spots shrink with a period below twice `REFERENCE_PX`."""
    offsets = create_pixel_offsets(geometry.object_px)
    tilt = 2 * math.pi / max(geometry.order_px / bin_px, 2 * layout.REFERENCE_PX) * offsets
    lens = tilt * offsets * CODE_SPOT_PX / (2 * geometry.object_px)
    return [(lens + row * tilt)[:, None] + lens + column * tilt for row, column in CODE_OFFSETS_PX]


def _create_block_masks(count: int, size_px: int) -> Tensor:
    """Blocks keep the light near the axis, and suffer little from the SLM's pixel crosstalk."""
    block_px = min(max(size_px // MASK_BLOCK_COUNT, MIN_MASK_BLOCK_PX), MAX_MASK_BLOCK_PX)
    corners = torch.arange(size_px) // block_px * block_px
    return _draw_phases(count, size_px, seed=1)[:, corners[:, None], corners]


def _draw_phases(count: int, size_px: int, seed: int) -> Tensor:
    phases = np.random.default_rng(seed).uniform(-math.pi, math.pi, (count, size_px, size_px))
    return torch.from_numpy(phases).float()
