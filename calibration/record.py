"""The result of a calibration, and the conditions under which it is valid. Imports no PyTorch."""

import math
from collections.abc import Mapping
from typing import Any, Literal, Self, get_args

import numpy as np
from pydantic import Field, JsonValue

from drivers.camera import Roi
from drivers.device import Identity
from drivers.slm import Grey
from models.common.settings import Settings
from models.optics.geometry import DEFAULT_OBJECT_PX, REFERENCE_FULL_SCALE, ObjectSize, Optics
from models.optics.microscope import Microscope
from models.optics.parameters import BenchParameters

Pixel = tuple[int, int]
StepStatus = Literal["good", "doubtful", "failed"]
STEPS_BY_KEY = {
    "slm.shape_px": {"stop", "model"},
    "slm.stop_centre_px": {"stop", "model"},
    "slm.aperture": {"stop", "model"},
    "slm.edge_px": {"stop", "model"},
    "slm.settle_s": {"settling"},
    "slm.grey_for_2pi": {"response", "model"},
    "slm.inverted": {"camera", "response", "model"},
    "camera.black_level": {"sensor", "model"},
    "leds.colour": {"leds"},
    "leds.distance_mm": {"leds"},
    "leds.grid": {"leds"},
    "leds.pitch_mm": {"leds"},
    "leds.line.serpentine": {"leds"},
}
"""For each profile key, the steps that measure its value or whose results depend on it."""
GUARD_BAND_LEVELS = [48, 208]
"""Ideal grey levels 1.25 pi apart, which pixel crosstalk reduces to about pi."""


class Plot(Settings):
    """Curves, or an image (`picture`)."""

    title: str
    x_label: str = ""
    curves: dict[str, tuple[list[float], list[float]]] = Field(default_factory=dict)
    """By name: x and y. A name that begins with "measured" is drawn as points."""
    picture: list[list[float]] | None = None
    log_y: bool = False


class StepResult(Settings):
    """One step's status, with a message and plots for the operator."""

    verdict: StepStatus = "good"
    text: str
    plots: list[Plot] = Field(default_factory=list)


StepOutput = tuple[dict[str, Any], StepResult]
"""New values of `Calibration`'s fields, and the step's result."""


class CalibrationConditions(Settings):
    """The state of the bench when it was calibrated."""

    optics: Optics
    microscope: Microscope
    object_px: ObjectSize = DEFAULT_OBJECT_PX
    roi_centre_px: Pixel
    gain_db: float
    devices: dict[str, Identity]
    full_scale: int | None = Field(None, ge=1, le=65535)
    """The camera's maximum count. Version 1 records lack it."""
    profile_values: dict[str, JsonValue] = Field(default_factory=dict)
    """The profile's value for each key of `STEPS_BY_KEY`. Version 1 records lack them."""

    def list_edited_keys(self, values: Mapping[str, JsonValue]) -> list[str]:
        """Return the keys whose `values` differ from the recorded ones."""
        recorded = self.profile_values
        return [key for key, value in values.items() if recorded.get(key, value) != value]

    def list_changes(self, current: "CalibrationConditions") -> list[str]:
        """Return the differences that invalidate a calibration, whichever steps it ran."""
        has_leds = "leds" in self.devices and "leds" in current.devices
        changed = [
            f"{section}.{key}"
            for section in ["optics"] + ["microscope"] * has_leds
            for key, value in getattr(self, section)
            if value != getattr(getattr(current, section), key)
        ]
        changed += ["slm.object_px"] * (self.object_px != current.object_px)
        changed += ["camera.axis_px"] * (self.roi_centre_px != current.roi_centre_px)
        changed += ["camera.gain_db"] * (self.gain_db != current.gain_db)
        if self.full_scale and current.full_scale and self.full_scale != current.full_scale:
            changed.append("the camera's bit depth")
        return changed + [
            f"the device '{kind}'"
            for kind, recorded in self.devices.items()
            if (device := current.devices.get(kind, recorded)).serial != recorded.serial
            or device.simulated != recorded.simulated
        ]


class Calibration(Settings):
    """Starts with the profile's nominal values; each step replaces some by measured ones."""

    created: str
    conditions: CalibrationConditions
    bench: BenchParameters
    stop_centre_px: Pixel
    guard_band_px: int = Field(0, ge=0, le=8192)
    """The width of the grating around the object, for light that passes beside it."""
    settle_s: float = Field(ge=0, le=10)
    dark_counts: float = 0.0
    hot_pixels: tuple[Pixel, ...] = ()
    agreement: float | None = None
    """One minus the misfit of the joint fit's validation frames."""
    noise_misfit: float = Field(0.0, ge=0)
    """The misfit that sensor noise alone gives those frames. Versions 1 and 2 lack it."""
    led_positions_mm: tuple[tuple[float, float, float], ...] | None = None
    led_brightness: tuple[float, ...] | None = None
    frames_taken: int = 0
    findings: dict[str, StepResult] = Field(default_factory=dict)
    """The result of each step that has run, by name."""

    @property
    def simulated(self) -> bool:
        return any(device.simulated for device in self.conditions.devices.values())

    @property
    def axis_px(self) -> Pixel:
        """The pixel that frames are centred on."""
        row, column = self.bench.axis_px
        return round(row), round(column)

    @property
    def element_px(self) -> float:
        """A resolution element, or one cycle across the object, in camera pixels."""
        return self.conditions.optics.order_px / self.conditions.object_px

    @property
    def full_scale(self) -> int:
        """The camera's maximum count."""
        return self.conditions.full_scale or REFERENCE_FULL_SCALE

    @property
    def unexplained_misfit(self) -> float | None:
        """The validation frames' misfit beyond noise, or None without a joint fit."""
        if self.agreement is None:
            return None
        return math.sqrt(max((1 - self.agreement) ** 2 - self.noise_misfit**2, 0))

    def create_background(self, shape: tuple[int, int]) -> Grey:
        """Return the grey levels around the object on an SLM of `shape`: zero, and the guard band.

        The band alternates along the object's border, which deflects its light by half a period.
        """
        panel = np.zeros(shape, np.uint8)
        if self.guard_band_px:
            inner = Roi.around(self.stop_centre_px, self.conditions.object_px)
            outer = Roi.around(self.stop_centre_px, inner.rows + 2 * self.guard_band_px)
            rows, columns = (
                np.arange(max(span.start, 0), min(span.stop, size))
                for span, size in zip(outer.slices, shape, strict=True)
            )
            is_beside = (rows >= inner.top) & (rows < inner.top + inner.rows)
            parity = np.where(is_beside[:, None], rows[:, None], columns) % 2
            panel[np.ix_(rows, columns)] = self.bench.create_lut()[GUARD_BAND_LEVELS][parity]
            panel[inner.slices] = 0
        return panel

    def depends_on(self, key: str) -> bool:
        """Return whether a finished step measured the profile's `key`, or used its value."""
        return not STEPS_BY_KEY[key].isdisjoint(self.findings)

    def list_stale_causes(self, current: CalibrationConditions) -> list[str]:
        """Return the changes that invalidate it. No result depends on `slm.settle_s`."""
        return self.conditions.list_changes(current) + [
            key
            for key in self.conditions.list_edited_keys(current.profile_values)
            if self.depends_on(key) and key != "slm.settle_s"
        ]

    @property
    def failures(self) -> Mapping[str, StepResult]:
        return {name: step for name, step in self.findings.items() if step.verdict == "failed"}

    @property
    def verdict(self) -> StepStatus:
        """The worst status of any step."""
        verdicts = (step.verdict for step in self.findings.values())
        return max(verdicts, key=get_args(StepStatus).index, default="good")

    def get_summary(self) -> dict[str, object]:
        """Return the values that `labapp info` prints."""
        return {
            "created": self.created,
            "simulated": self.simulated,
            "verdict": self.verdict,
            "agreement": self.agreement,
            "frames_taken": self.frames_taken,
            "steps": {key: f"{step.verdict}: {step.text}" for key, step in self.findings.items()},
        }

    def remove_plots(self) -> Self:
        """Return a copy without plots."""
        findings = {name: step.updated(plots=[]) for name, step in self.findings.items()}
        return self.updated(findings=findings)
