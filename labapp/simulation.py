"""Simulated devices for a profile, wired to each other."""

from functools import cached_property
from typing import TYPE_CHECKING, Literal

from torch import Tensor

from drivers.camera import CameraSettings, Roi
from drivers.clock import Clock
from drivers.leds import LedArray, LedSettings, resolve_wavelengths_nm
from drivers.simulated.camera import SimulatedCamera
from drivers.simulated.imperfect import ImperfectScene, misalign_leds
from drivers.simulated.leds import SimulatedLedArray
from drivers.simulated.mirrored import MirroredLedArray, MirroredSlm
from drivers.simulated.scene import FourierScene
from drivers.simulated.slm import SimulatedSlm
from drivers.slm import Slm
from labapp.profile import Profile

if TYPE_CHECKING:
    from drivers.simulated.microscope import MicroscopeScene

LightSource = Literal["laser", "leds"]


class Simulation:
    """One camera serves both arms of the bench; `light` selects the arm that it images."""

    def __init__(self, profile: Profile, clock: Clock, flaws: int | None = None) -> None:
        self._profile, self._clock, self._flaws = profile, clock, flaws
        self.light: LightSource = "laser"
        settings = profile.optics, profile.slm, profile.camera
        self.scene = FourierScene(*settings) if flaws is None else ImperfectScene(*settings, flaws)
        self.camera = SimulatedCamera(profile.camera, self, clock)
        if flaws is not None:  # Seed and shape identify the bench to calibrations and resumed runs.
            size = "" if self.camera.shape == CameraSettings().shape_px else f" {self.camera.shape}"
            self.camera.identity = self.camera.identity.updated(serial=f"flaws {flaws}{size}")
        leds = profile.leds or LedSettings()
        self._leds = SimulatedLedArray(leds, clock, self.camera.receive_pulse)

    def compute_signal(self, roi: Roi, start_s: float, end_s: float) -> Tensor:
        """Return the selected arm's mean counts, (rows, columns)."""
        scene = self.scene if self.light == "laser" else self.microscope
        return scene.compute_signal(roi, start_s, end_s)

    @cached_property
    def microscope(self) -> "MicroscopeScene":
        from drivers.simulated.microscope import MicroscopeScene  # loads SciPy

        positions, profile = self._leds.positions_mm, self._profile
        if self._flaws is not None:
            positions = misalign_leds(positions, self._flaws)
        parts = profile.microscope, positions, self._leds.get_active_leds, profile.camera.axis_px
        table_nm = resolve_wavelengths_nm(
            self._leds, profile.leds, profile.microscope.wavelength_nm
        )
        get_colour = self._leds.get_active_colour
        return MicroscopeScene(
            *parts, self._flaws or 0, lambda t: table_nm[c] if (c := get_colour(t)) else None
        )

    def create_slm(self) -> Slm:
        """Return a simulated SLM that drives the scene's panel."""
        return SimulatedSlm(self._profile.slm, self.scene.panel, self._clock)

    def get_leds(self) -> LedArray:
        """Return the simulated LED array."""
        return self._leds

    def mirror_slm(self, real: Slm) -> Slm:
        """Wrap `real` so that the simulated camera images its patterns."""
        return MirroredSlm(real, self.scene.panel, self._clock)

    def mirror_leds(self, real: LedArray) -> LedArray:
        """Wrap `real` so that its LEDs illuminate the simulated microscope."""
        return MirroredLedArray(real, self._leds)
