"""The profile: the description of a bench."""

import math
import tomllib
from collections.abc import Iterable
from functools import reduce
from operator import getitem
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import platformdirs
import tomli_w
from numpy.typing import NDArray
from pydantic import Field, JsonValue, model_validator

from calibration.record import STEPS_BY_KEY, Calibration, CalibrationConditions
from drivers.camera import MAX_SENSOR_PX, CameraSettings, Roi
from drivers.device import Identity
from drivers.leds import NOMINAL_WAVELENGTHS_NM, LedSettings, classify_wavelength
from drivers.slm import SlmSettings
from models.common.errors import InputError
from models.common.settings import Settings
from models.optics.geometry import MAX_FRAME_PX, MIN_OBJECT_PX, FourierGeometry, Optics, PhaseRange
from models.optics.microscope import Microscope
from models.optics.parameters import BenchParameters

if TYPE_CHECKING:
    from models.optics.conditions import ImagingConditions

MAX_BYTES = 1_000_000
MIN_PAPER_FRAME_PX = 128
"""On the paper's bench, the square about the axis that holds nearly all of an object's light."""
_FRAME_DETERMINING_KEYS: dict[str, Any] = {
    "optics": True,
    "microscope": Microscope.model_fields.keys() - {"led_orientation"},
    "slm": {"object_px", "aperture", "edge_px", "stop_centre_px", "grey_for_2pi", "inverted"},
    "camera": {"axis_px", "gain_db", "black_level"},
    "leds": {"distance_mm", "grid", "pitch_mm"},
}
_PATH_KEYS = "camera.dll_folder", "slm.screen", "leds.port"
_BACKSLASH_REMEDY = (
    "In double quotes a backslash starts an escape sequence: put a Windows path or device name "
    r"in single quotes, as in 'C:\Thorlabs\dlls'."
)


def get_default_profile_path() -> Path:
    """Return the path of the real bench's profile when none is named."""
    return platformdirs.user_config_path("labapp", appauthor=False) / "profile.toml"


def resolve_profile_path(path: Path | None, simulate: bool) -> Path | None:
    """Return the file that `Profile.read_or_default` reads, or None for the defaults."""
    default = get_default_profile_path()
    return default if path is None and not simulate and default.exists() else path


class Profile(Settings):
    """A bench's optics and devices. The defaults are the bench of the SiSPRNet paper."""

    name: str = Field("bench", max_length=100)
    """Only one program at a time may drive the bench of this name."""
    optics: Optics = Optics()
    slm: SlmSettings = SlmSettings()
    camera: CameraSettings = CameraSettings()
    leds: LedSettings | None = None
    microscope: Microscope = Microscope()
    """The optics between the LED array and the camera, for Fourier ptychography."""

    if not TYPE_CHECKING:  # as in `Settings`

        def __init__(self, /, **values):
            super().__init__(**values)
            self.require_sensor_coverage()

        # `parse` and nested values bypass it, so that the profile of any dataset still loads.
        __init__.__pydantic_base_init__ = True

    @model_validator(mode="after")
    def _require_consistency(self) -> Self:
        if max(self.slm.shape_px) > 8192:
            raise ValueError("slm.shape_px is larger than any SLM (8192 pixels a side)")
        if not Roi.around(self.slm.stop_centre_px, self.slm.object_px).fits(self.slm.shape_px):
            raise ValueError("slm.stop_centre_px puts the aperture over the edge of the SLM")
        if self.optics.order_px < 2 * self.slm.object_px:
            raise ValueError(
                f"the optics give a Fourier-plane period of {self.optics.order_px} camera pixels, "
                f"less than twice slm.object_px ({self.slm.object_px}), so the camera undersamples "
                "the frame; check the units, or use a longer optics.fourier_focal_mm or a smaller "
                "aperture"
            )
        if self.camera.trigger == "hardware" and self.leds is None:
            raise ValueError("a hardware trigger comes from the LED array: add a [leds] section")
        return self

    @classmethod
    def read(cls, path: str | PathLike[str]) -> Self:
        """Read a TOML profile; an error names the key or the line."""
        path = Path(path)
        try:
            if path.stat().st_size > MAX_BYTES:
                raise ValueError("it is too large to be a profile")
            text = path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise InputError(f"The profile {path} is not UTF-8 text; save it as UTF-8.") from None
        except (OSError, ValueError) as error:
            raise InputError(f"The profile {path} cannot be read: {error}") from error
        return cls.from_toml(text, f"profile {path}")

    @classmethod
    def from_toml(cls, text: str, name: str = "profile") -> Self:
        """Parse TOML `text`; `name` describes its origin in messages."""
        try:
            values = tomllib.loads(text)
        except tomllib.TOMLDecodeError as error:
            line = text.split("\n")[error.lineno - 1]
            hint = _BACKSLASH_REMEDY if "\\" in line else f"That line is {line[:80]!r}."
            raise InputError(f"The {name} cannot be read: {error}. {hint}") from error
        except (ValueError, RecursionError) as error:
            raise InputError(f"The {name} cannot be read: {error}") from error
        profile = cls.parse(_lower_keys(values, name), f"In the {name}")
        for key, value in profile._get_values(_PATH_KEYS).items():
            if min(str(value), default=" ") < " ":
                raise InputError(
                    f"In the {name}: {key} = {value!r} holds a control character. "
                    + _BACKSLASH_REMEDY
                )
        profile.require_sensor_coverage(origin=f"In the {name}")
        return profile

    def require_sensor_coverage(
        self, shape_px: tuple[int, int] | None = None, origin: str = "In the profile"
    ) -> None:
        """Raise InputError if the sensor holds too little of the Fourier plane about the axis.

        `shape_px` is the connected sensor's, which applies unless the profile states one.
        """
        camera, order_px = self.camera, self.optics.order_px
        if not shape_px and "axis_px" in camera.model_fields_set:
            shape_px = MAX_SENSOR_PX, MAX_SENSOR_PX  # The far edges are unknown.
        camera = camera.updated(shape_px=camera.stated_shape_px or shape_px or camera.shape_px)
        required_px = min(int(MIN_PAPER_FRAME_PX * self.create_geometry().frame_scale), order_px)
        if (frame_px := camera.limit_frame_px(required_px)) >= required_px:
            return
        remedy = "Move the beam towards the sensor's centre, and correct camera.axis_px"
        if required_px > (side_px := min(*camera.shape_px, MAX_FRAME_PX)):
            max_mm = math.floor(self.optics.fourier_focal_mm * side_px / required_px)
            remedy = (
                f"Check the units and camera.shape_px, or use an optics.fourier_focal_mm of at "
                f"most {max_mm} or a larger aperture"
            )
        raise InputError(
            f"{origin}: the sensor holds {frame_px} pixels about the axis, but an object's light "
            f"covers {required_px} of the Fourier-plane period of {order_px}. {remedy}."
        )

    def to_toml(self) -> str:
        """Return the TOML text, without defaults that follow a device, which it would fix."""
        omitted = {
            "camera": {"axis_px", "shape_px"} - self.camera.model_fields_set,
            "microscope": {"wavelength_nm"} - self.microscope.model_fields_set,
        }
        return tomli_w.dumps(self.model_dump(exclude=omitted, exclude_none=True))

    @classmethod
    def from_calibration(cls, calibration: Calibration | None) -> Self:
        """Return the default profile with the optics and the aperture of `calibration`."""
        if calibration is None:
            return cls()
        conditions = calibration.conditions
        values = {"optics": conditions.optics, "slm": {"object_px": conditions.object_px}}
        return cls.parse(values, "In the calibration")

    @classmethod
    def read_or_default(cls, path: Path | None, simulate: bool) -> Self:
        """Return the named profile; else, for a real bench, the user's own; else the defaults."""
        path = resolve_profile_path(path, simulate)
        return cls.read(path) if path else cls()

    def resolve_microscope(self, board_wavelength_nm: float | None = None) -> Microscope:
        """Return `microscope` with the LEDs' wavelength, unless it states one of that colour."""
        colour = self.leds.colour if self.leds else None
        led_nm = board_wavelength_nm or NOMINAL_WAVELENGTHS_NM.get(colour)
        if led_nm is None:
            return self.microscope
        if "wavelength_nm" not in self.microscope.model_fields_set:
            values = dict(self.microscope) | {"wavelength_nm": led_nm}
            return Microscope.parse(values, f"In [microscope], with LEDs of {led_nm:g} nm")
        stated_nm = self.microscope.wavelength_nm
        if classify_wavelength(stated_nm) != classify_wavelength(led_nm):
            raise InputError(
                f"microscope.wavelength_nm is {stated_nm:g}, but the LEDs are "
                f"{classify_wavelength(led_nm)} ({led_nm:g} nm). Correct or delete that key, or "
                "change leds.colour."
            )
        return self.microscope

    def apply_calibration(self, calibration: Calibration | None) -> Self:
        """Return the profile with `calibration`'s measured values in place of its own."""
        if calibration is None:
            return self
        is_edited = calibration.conditions.list_edited_keys({"slm.settle_s": self.slm.settle_s})
        settle_s = self.slm.settle_s if is_edited else calibration.settle_s
        slm = self.slm.updated(stop_centre_px=calibration.stop_centre_px, settle_s=settle_s)
        return self.updated(slm=slm, camera=self.camera.updated(axis_px=calibration.axis_px))

    def update_calibration(self, calibration: Calibration) -> Calibration:
        """Return `calibration` with this profile's values for all that it did not measure."""
        values, recorded = self._get_values(STEPS_BY_KEY), calibration.conditions.profile_values
        replaced = {
            key
            for key, value in values.items()
            if value != recorded.get(key) and not calibration.depends_on(key)
        }
        changes: dict[str, Any] = {}
        if "slm.settle_s" in {*replaced, *calibration.conditions.list_edited_keys(values)}:
            findings = {k: v for k, v in calibration.findings.items() if k != "settling"}
            changes |= {"settle_s": self.slm.settle_s, "findings": findings}
        if "slm.stop_centre_px" in replaced:
            changes["stop_centre_px"] = self.slm.stop_centre_px
        if "camera.black_level" in replaced:
            changes["dark_counts"] = self.camera.black_level
        if replaced & {"slm.grey_for_2pi", "slm.inverted"}:
            nominal = self.get_parameters()
            if calibration.depends_on("slm.inverted"):
                nominal = nominal.match_phase_sign(calibration.bench)
            changes["bench"] = calibration.bench.updated(phase_table_rad=nominal.phase_table_rad)
        if replaced & {"slm.aperture", "slm.edge_px"}:
            bench = changes.get("bench", calibration.bench)
            changes["bench"] = bench.updated(aperture=self.slm.create_aperture())
        conditions = calibration.conditions.updated(profile_values=values)
        return calibration.updated(conditions=conditions, **changes)

    def create_calibration_conditions(
        self, devices: dict[str, Identity], full_scale: int | None = None
    ) -> CalibrationConditions:
        """Return the state of the bench that a calibration depends on."""
        return CalibrationConditions(
            optics=self.optics,
            object_px=self.slm.object_px,
            microscope=self.microscope,
            roi_centre_px=self.camera.axis_px,
            gain_db=self.camera.gain_db,
            devices=devices,
            full_scale=full_scale,
            profile_values=self._get_values(STEPS_BY_KEY),
        )

    def get_parameters(self, calibration: Calibration | None = None) -> BenchParameters:
        """Return the calibrated parameters if there are any, else the nominal ones."""
        if calibration:
            return calibration.bench
        return BenchParameters.from_nominal(
            self.camera.axis_px, self.slm.grey_for_2pi, self.slm.inverted
        ).updated(aperture=self.slm.create_aperture())

    def get_dark_counts(self, calibration: Calibration | None) -> float:
        """Return the measured dark level if there is one, else `camera.black_level`."""
        return calibration.dark_counts if calibration else self.camera.black_level

    @property
    def max_frame_px(self) -> int:
        """The side of the largest square about the axis that the sensor and one period hold."""
        side_px = self.camera.limit_frame_px(min(self.optics.order_px, MAX_FRAME_PX))
        return max(side_px, MIN_OBJECT_PX)  # An axis off the sensor is reported with the ROI.

    def resolve_defocus_mm(self, defocus_focal_mm: float | None = None) -> float:
        """Return `defocus_focal_mm`, or for None the focal length that suits the optics."""
        return defocus_focal_mm or self.optics.compute_default_defocus_mm(self.slm.object_px)

    def require_usable_defocus(self, defocus_focal_mm: float | None) -> None:
        """Raise InputError if the lens aliases on the SLM or spreads light beyond the sensor."""
        focal_mm, default_mm = self.resolve_defocus_mm(defocus_focal_mm), self.resolve_defocus_mm()
        spread_px, frame_px = self.create_geometry(focal_mm).spread_px, self.max_frame_px
        if spread_px <= frame_px:
            return
        cause = "its phase aliases on the SLM's pixels"
        if spread_px <= self.optics.order_px:
            cause = (
                f"it spreads the light over {spread_px:.0f} camera pixels, and the sensor holds "
                f"{frame_px} about the axis"
            )
        min_mm = math.ceil(10 * self.create_geometry(1).spread_px / frame_px) / 10
        raise InputError(
            f"A lens of {focal_mm:g} mm is too strong for this bench: {cause}. Set "
            f"`defocus_focal_mm` to {min_mm:g} or more, or to {-min_mm:g} or less; the default is "
            f"{default_mm:.4g}."
        )

    def create_geometry(self, defocus_focal_mm: float | None = None) -> FourierGeometry:
        """Return the geometry of frames with a lens on the SLM; by default it suits the optics."""
        return self.optics.create_geometry(defocus_focal_mm, self.slm.object_px)

    def create_imaging_conditions(
        self,
        defocus_focal_mm: float | None = None,
        pattern_calibration: Calibration | None = None,
        later_calibration: Calibration | None = None,
        phase_range: PhaseRange | None = None,
        masks: NDArray[Any] | None = None,
        images: str | None = None,
    ) -> "ImagingConditions":
        """Return the conditions of frames whose patterns were made with `pattern_calibration`.

        `later_calibration` is a better estimate of the same bench. `masks` are CDP's.
        `images` is the source of the objects, if it is known.
        """
        from models.optics.conditions import ImagingConditions  # imports PyTorch

        applied = self.apply_calibration(pattern_calibration)
        best = (
            applied.update_calibration(later_calibration)
            if later_calibration
            else pattern_calibration
        )
        expected = self.optics, self.slm.object_px, applied.slm.stop_centre_px
        if (
            best
            and (best.conditions.optics, best.conditions.object_px, best.stop_centre_px) != expected
        ):
            raise InputError(
                "The calibration is for other optics, or another aperture on the SLM, than these "
                "frames were taken with. Fit one to the frames: labapp calibrate --from FILE."
            )
        pattern_bench = self.get_parameters(pattern_calibration)
        (top, left) = applied.camera.axis_px
        bench = self.get_parameters(best).match_phase_sign(pattern_bench)
        return ImagingConditions(
            self.create_geometry(defocus_focal_mm),
            phase_range,
            bench.updated(axis_px=(bench.axis_px[0] - top, bench.axis_px[1] - left)),
            pattern_bench,
            tuple((y - top, x - left) for y, x in (best.hot_pixels if best else ())),
            masks,
            best.unexplained_misfit if best else None,
            images=images,
        )

    def list_changed_keys(self, other: Self, mode: str | None = None) -> list[str]:
        """Return the keys that make the benches' frames differ, in a plan's `mode` or in any."""
        unused = {None: (), "fpm": ("optics", "slm"), "dpc": ("optics", "slm")}.get(
            mode, ("microscope", "leds")
        )
        first, second = (
            profile.model_dump(include=_FRAME_DETERMINING_KEYS) for profile in (self, other)
        )
        return [
            f"{section}.{key}"
            for section, values in first.items()
            if section not in unused
            for key, value in (values or {}).items()
            if value != (second[section] or {}).get(key)
        ]

    def _get_values(self, keys: Iterable[str]) -> dict[str, JsonValue]:
        """Return the values of dotted `keys`; without [leds], the simulated LED array's."""
        values = self.model_dump(mode="json")
        values["leds"] = values["leds"] or LedSettings().model_dump(mode="json")
        return {key: reduce(getitem, key.split("."), values) for key in keys}


def _lower_keys(table: dict[str, Any], name: str) -> dict[str, Any]:
    lowered = {
        key.lower(): _lower_keys(value, name) if isinstance(value, dict) else value
        for key, value in table.items()
    }
    if len(lowered) < len(table):
        raise InputError(f"The {name} gives one of {', '.join(table)} twice.")
    return lowered
