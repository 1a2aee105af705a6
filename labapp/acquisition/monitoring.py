"""Checks during a run: of each frame, and of the reference pattern's drift."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from labapp.acquisition.capture import Capture
from labapp.storage.layout import FrameFlag
from models.optics.sensor import get_noise_floor_counts, get_saturation_counts

MAX_SATURATED_PIXELS = 500
"""At a `frame_scale` of 1."""
MIN_POWER_RATIO, MAX_POWER_RATIO = 0.5, 2.0
MIN_CORRELATION, MAX_SHIFT_PX = 0.96, 10.0
"""The shift is in binned pixels."""
MIN_FRAME_DIFFERENCE = 0.03
"""The relative distance between thumbnails below which a frame repeats the previous one."""


@dataclass(frozen=True)
class Drift:
    """A frame of the reference pattern, relative to the one captured before the run."""

    power: float
    shift_px: tuple[float, float]
    """In camera pixels."""
    correlation: float
    bin_px: int = 1

    @classmethod
    def from_frames(
        cls,
        reference: NDArray[np.float32],
        current: NDArray[np.float32],
        dark_counts: float,
        bin_px: int = 1,
    ) -> Self:
        """Cross-correlate the amplitudes of two (rows, columns) frames of binned counts."""
        signals = np.stack([reference, current]) - dark_counts
        amplitudes = np.sqrt(signals.clip(0))
        amplitudes -= amplitudes.mean((1, 2), keepdims=True)
        before, after = np.fft.rfft2(amplitudes)
        scale = np.prod(np.linalg.norm(amplitudes, axis=(1, 2))) + 1e-9
        correlation = np.fft.irfft2(after * before.conj(), reference.shape) / scale
        row, column = np.unravel_index(correlation.argmax(), correlation.shape)
        y, x = _interpolate_peak(correlation[:, column]), _interpolate_peak(correlation[row])
        power = float(signals[1].sum() / signals[0].sum())
        return cls(power, (y * bin_px, x * bin_px), float(correlation.max()), bin_px)

    @property
    def is_power_in_range(self) -> bool:
        """False for a fault that may be transient, so that the run waits."""
        return MIN_POWER_RATIO <= self.power <= MAX_POWER_RATIO

    def describe_fault(self) -> str | None:
        """Return the limit that is exceeded and its likely cause, or None."""
        if self.power < MIN_POWER_RATIO:
            return f"the beam is blocked or the light is off ({max(self.power, 0):.0%} is left)"
        if self.power > MAX_POWER_RATIO:
            return f"the reference has {self.power:.1f} times its initial power: stray light?"
        if self.correlation < MIN_CORRELATION:
            return (
                f"the reference has changed (correlation {self.correlation:.2f}): the SLM has "
                "frozen or its modulation depth has changed, or the optics have moved"
            )
        if (shift_px := np.hypot(*self.shift_px)) > MAX_SHIFT_PX * self.bin_px:
            return (
                f"the reference has moved by {shift_px:.0f} pixels: the optics are misaligned, "
                "or the sign of the SLM's phase has changed"
            )
        return None


@dataclass
class FrameValidator:
    """Compares each frame with the previous accepted one."""

    dark_counts: float
    full_scale: int
    previous: Capture
    frame_scale: float = 1.0

    def count_saturated_pixels(self, capture: Capture) -> int:
        """Return the number of pixels at the sensor's saturation level."""
        return int(np.count_nonzero(capture.frame.counts >= get_saturation_counts(self.full_scale)))

    def check_frame(self, capture: Capture) -> FrameFlag:
        """Return the flags that make `capture` suspect."""
        max_count = MAX_SATURATED_PIXELS * self.frame_scale**2
        is_saturated = self.count_saturated_pixels(capture) > max_count
        flags = FrameFlag.SATURATED if is_saturated else FrameFlag(0)
        if self._is_dark(capture):
            return flags | FrameFlag.DARK
        return flags | FrameFlag.LIKE_PREVIOUS if self._is_repeat(capture) else flags

    def _is_dark(self, capture: Capture) -> bool:
        """A frame that may be dim counts as dark only if its signal has dropped into the noise."""
        signal, previous = (c.centre.mean() - self.dark_counts for c in (capture, self.previous))
        has_vanished = signal < get_noise_floor_counts(self.full_scale) < previous
        has_dropped = signal < MIN_POWER_RATIO * previous
        return bool(has_dropped and (has_vanished or not capture.request.may_be_dim))

    def _is_repeat(self, capture: Capture) -> bool:
        if np.array_equal(capture.request.pattern, self.previous.request.pattern):  # type: ignore[arg-type]
            return False
        # Where the light covers few pixels, the noise of the others would hide a repeat.
        floor = get_noise_floor_counts(self.full_scale) ** 0.5 if self.frame_scale < 1 else 0
        now, before = (
            c.compute_thumbnail(self.dark_counts).clip(floor) for c in (capture, self.previous)
        )
        return bool(np.linalg.norm(now - before) < MIN_FRAME_DIFFERENCE * np.linalg.norm(before))


def _interpolate_peak(values: NDArray[np.float64]) -> float:
    """Return the subsample position of a periodic curve's maximum, in [-size / 2, size / 2)."""
    peak = int(values.argmax())
    before, at, after = values.take([peak - 1, peak, peak + 1], mode="wrap")
    offset = 0.5 * (after - before) / max(2 * at - before - after, 1e-12)
    return float((peak + offset + len(values) / 2) % len(values) - len(values) / 2)
