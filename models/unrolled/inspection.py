"""What a cell's own output says of the need for a finer grid. Fields are real pairs (2, n, n)."""

import math

import torch
from torch import Tensor

BIN_COUNT, MIN_BACKGROUND_FRACTION = 32, 0.45
FLAT_FRACTION, MAX_FLAT_STEP = 0.3, 0.16
"""This fraction of a plain background's steps between pixels is below this part of their RMS."""


def estimate_error_rad(output: Tensor, mask: Tensor) -> float:
    """The output is a posterior mean, so its modulus falls below one where its phase is unsure.

    `mask` is on the grid that is half as fine.
    """
    variance = -output.square().sum(0).clamp(1e-3, 1).log()
    variance = variance.view(len(mask), 2, len(mask), 2).mean((1, 3))
    return math.sqrt((variance * mask).sum() / mask.sum())


def has_plain_background(field: Tensor, mask: Tensor) -> bool:
    """Return whether much of `field` in `mask` is flat and of one phase, as around text."""
    phase = torch.atan2(field[1], field[0])
    histogram = phase[mask].histc(BIN_COUNT, -math.pi, math.pi)
    if (histogram + histogram.roll(1)).max() < MIN_BACKGROUND_FRACTION * histogram.sum():
        return False
    steps = 2 - phase.diff(dim=0)[:, 1:].cos() - phase.diff(dim=1)[1:].cos()
    steps = steps[mask[1:, 1:]]
    return bool(steps.quantile(FLAT_FRACTION) < MAX_FLAT_STEP**2 * steps.mean())
