"""The check, before each run, that frames are stored with their own patterns."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from labapp.acquisition.capture import CaptureRequest
from labapp.acquisition.sequencer import CaptureSequencer
from models.common.errors import LabError

CODE_SEQUENCE = (0, 1, 2, 0, 2, 1, 1, 0)
"""Every transition between three codes; no shift of it matches itself."""
TEMPLATE_FRAME_COUNT, TEMPLATE_WAIT_S = 4, 0.25
MAX_TEMPLATE_DISTANCE = 0.06
"""From a frame to its code's template, as a fraction of the distance between templates."""
MAX_PATTERN_CROSSTALK = 0.025
"""The fraction of another code's amplitude in a frame. Flicker and noise add almost none."""


class FrameSyncError(LabError):
    """Frames would be stored with the wrong patterns."""


def verify_frame_sync(
    sequencer: CaptureSequencer,
    codes: Sequence[CaptureRequest],
    exposure_s: float,
    dark_counts: float,
) -> None:
    """Record settled templates of three `codes`, and require the same frames at full speed.

    No optical model is assumed, so a mirrored or uncalibrated bench passes too.
    """
    templates, noise = [], 0.0
    for code in codes:
        repeats = sequencer.capture_repeats(code, exposure_s, TEMPLATE_FRAME_COUNT, TEMPLATE_WAIT_S)
        previous, template = (capture.compute_thumbnail(dark_counts) for capture in repeats[-2:])
        templates.append(template)
        noise = max(noise, float(np.linalg.norm(template - previous)))
    separation = min(np.linalg.norm(one - other) for one, other in combinations(templates, 2))
    if separation < 4 * noise:
        raise FrameSyncError(
            "Synchronisation check failed: the frame does not follow the pattern. Check that "
            "the light passes the SLM's aperture (or comes from the LEDs), that the patterns "
            "are on the SLM's screen, and the polariser."
        )
    captures = sequencer.capture_frames([codes[index] for index in CODE_SEQUENCE], exposure_s)
    for index, capture in zip(CODE_SEQUENCE, captures, strict=True):
        thumbnail, expected = capture.compute_thumbnail(dark_counts), templates[index]
        distances = [np.linalg.norm(thumbnail - template) for template in templates]
        others = (template for template in templates if template is not expected)
        crosstalk = max(_compute_crosstalk(one - expected, thumbnail - expected) for one in others)
        is_too_far = distances[index] > MAX_TEMPLATE_DISTANCE * separation + 2 * noise
        if is_too_far or crosstalk > MAX_PATTERN_CROSSTALK + noise / separation / 4:
            content = "traces of" if np.argmin(distances) == index else "not their own pattern but"
            raise FrameSyncError(
                f"Synchronisation check failed: frames show {content} an earlier one. Raise "
                f"slm.settle_s in the profile (now {sequencer.bench.profile.slm.settle_s:g} s). "
                "If that does not help, the camera delivers old frames: reconnect it."
            )


def _compute_crosstalk(other: NDArray[np.float32], residual: NDArray[np.float32]) -> float:
    """Return the projection coefficient of `residual` on the positive part of `other`."""
    positive = other.clip(0)
    energy = max(np.vdot(positive, positive), np.vdot(other, other) / 4)
    return float(np.vdot(positive, residual) / energy)
