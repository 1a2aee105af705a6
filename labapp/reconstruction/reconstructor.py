"""Reconstruction of bare frames."""

from dataclasses import replace
from numbers import Integral, Real
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from calibration.record import Calibration
from drivers.camera import Roi
from labapp.plan import Plan
from labapp.profile import Profile
from labapp.storage.calibrations import read_usable_calibration
from models.common.errors import InputError
from models.measurement import Array, Measurement
from models.networks import NETWORK_METHODS, Networks
from models.optics.geometry import REFERENCE_FULL_SCALE
from models.options import SolverOptions
from models.result import ReconstructionResult
from models.sisprnet.card import DEFAULT_CROP_PX
from models.solve import load_runtime, resolve_options, solve_single
from models.unrolled.search import LiveState

FilePath = str | PathLike[str]
_LOWER_FULL_SCALES = 255, 1023


class FrameReconstructor:
    """Maps one defocused frame to a `ReconstructionResult`. Create it with `reconstructor`."""

    def __init__(
        self,
        options: SolverOptions,
        profile: Profile | None,
        calibration: Calibration | None,
        defocus_focal_mm: float | None,
        full_scale: int | None,
        live: LiveState | None,
    ) -> None:
        self._sensor = None
        if profile:
            applied = profile.apply_calibration(calibration)
            roi = Roi.around(applied.camera.axis_px, applied.max_frame_px)
            self._sensor = profile.camera.shape_px, roi
        is_stated = profile is not None or defocus_focal_mm is not None
        profile = profile or Profile.from_calibration(calibration)
        profile.require_usable_defocus(defocus_focal_mm)
        # A calibration fitted to a file that names no devices cannot have corrected any pattern.
        is_later = calibration and "camera" not in calibration.conditions.devices
        calibrations = (None, calibration) if is_later else (calibration, None)
        conditions = profile.create_imaging_conditions(defocus_focal_mm, *calibrations)
        self._options, self._networks = resolve_options(options, conditions), None
        crop_px = DEFAULT_CROP_PX
        if self._options.method in NETWORK_METHODS:
            self._networks = Networks.from_options(self._options)
        if self._networks and (network := self._networks.sisprnet) and not self._networks.unrolled:
            trained, crop_px = network.card.geometry, network.card.crop_px
            if not is_stated:  # assume the bench and the lens that the weights were trained for
                curvature = trained.normalised_defocus_rad / conditions.object_px**2
                lens = conditions.geometry.updated(curvature_rad_px2=curvature)
                conditions = replace(conditions, geometry=lens if calibration else trained)
        smallest_px = round(crop_px * min(conditions.geometry.frame_scale, 1))
        self._sizes_px = range(smallest_px, max(conditions.geometry.order_px, smallest_px) + 1)
        self.runtime = load_runtime(self._options, conditions)
        """The processor and the library in use."""
        self._conditions, self._live = conditions, live
        self._dark_counts, self._full_scale = profile.get_dark_counts(calibration), full_scale
        self._default_full_scale = calibration.full_scale if calibration else REFERENCE_FULL_SCALE

    def __call__(self, frame: ArrayLike) -> ReconstructionResult:
        """Reconstruct raw counts: a square about the optical axis, or the profile's sensor."""
        counts, sizes_px = np.asarray(frame), self._sizes_px
        if self._sensor and counts.shape == self._sensor[0]:
            counts = counts[self._sensor[1].slices]
        is_square = counts.ndim == 2 and len(counts) == counts.shape[1]
        if not (is_square and len(counts) in sizes_px) or counts.dtype.kind not in "iuf":
            smallest, largest = (f"{size}x{size}" for size in (sizes_px[0], sizes_px[-1]))
            raise InputError(
                f"A frame must hold {smallest} or {largest} counts, or a square between, about the "
                f"optical axis; not {counts.dtype} values of shape {counts.shape}."
            )
        counts = counts.copy()  # the misfit reads it later
        full_scale = self._full_scale or _detect_full_scale(counts, self._default_full_scale)
        measurement = Measurement(
            counts[None, None], self._conditions, self._dark_counts, full_scale
        )
        return solve_single(measurement, self._options, networks=self._networks, live=self._live)


def reconstructor(
    method: str = "auto",
    weights: FilePath | None = None,
    refine: bool = False,
    calibration: FilePath | None = None,
    full_scale: int | None = None,
    device: str | None = None,
    denoiser: FilePath | None = None,
    profile: Profile | FilePath | None = None,
    defocus_focal_mm: float | None = None,
    time_budget_ms: float | None = None,
) -> FrameReconstructor:
    """Return a callable from one frame (rows, columns) to a `ReconstructionResult`.

    `full_scale` is the camera's maximum count: by default the calibration's, or else 4095.
    `device` is `cpu`, `cuda` or `cuda:N`; `denoiser` is `ffdnet`, `tv` or a file, for `lpr`.
    `profile` and `defocus_focal_mm` describe another bench and lens than the paper's.
    With `time_budget_ms`, the unrolled network is live: it ends hard frames early, and starts
    from the previous result when a frame has barely changed.
    """
    values = {"method": method, "weights": weights, "refine": refine}
    options = SolverOptions.parse(
        values | {"device": device, "denoiser": denoiser}, "In the arguments"
    )
    is_valid = isinstance(full_scale, Integral) and 255 <= full_scale <= 65535
    if full_scale is not None and not is_valid:
        raise InputError(f"full_scale must be an integer in [255, 65535], got {full_scale!r}.")
    if time_budget_ms is not None and not (isinstance(time_budget_ms, Real) and time_budget_ms > 0):
        raise InputError(f"time_budget_ms must be a number above 0, got {time_budget_ms!r}.")
    lens_mm = Plan.parse(
        {"defocus_focal_mm": defocus_focal_mm}, "In the arguments"
    ).defocus_focal_mm
    return FrameReconstructor(
        options,
        profile if profile is None or isinstance(profile, Profile) else Profile.read(profile),
        read_usable_calibration(Path(calibration)) if calibration else None,
        lens_mm,
        full_scale,
        LiveState(time_budget_ms / 1e3) if time_budget_ms else None,
    )


def _detect_full_scale(counts: Array, default: int) -> int:
    """Return an 8- or 10-bit camera's full scale if `counts` clip there, else `default`."""
    if (peak := counts.max()) > default:
        raise InputError(
            f"The frame reaches {peak:g}, but {default.bit_length()}-bit counts end at {default}. "
            "Pass the camera's maximum count as full_scale."
        )
    is_clipped = peak in _LOWER_FULL_SCALES and np.count_nonzero(counts == peak) > 1
    return int(peak) if is_clipped else default
