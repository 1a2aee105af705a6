"""The misfit that noise alone would cause.

It is estimated from the frames only, so that a wrong object cannot pass its error off as noise.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from models.common.tensors import EPSILON
from models.optics.fidelity import DataFidelity

DIFFERENCE_ORDER = 4


def estimate_speckle_noise(fidelity: DataFidelity) -> float:
    """For one object under random masks: speckle has `mean(I^2) = 2 mean(I)^2`; noise adds."""
    ratios = []
    for amplitude in fidelity.amplitudes[0]:
        intensity = amplitude.square()
        if fidelity.lower_bounds is not None:
            intensity = intensity[intensity > 0]
        if (mean := float(intensity.mean())) > 0:
            ratios.append(float(intensity.div_(mean).square_().mean()))
    signal_fraction = math.sqrt(max(0, 3 - sum(ratios) / max(len(ratios), 1)))
    return math.sqrt(max(0, 1 - signal_fraction))


def estimate_oversampled_noise(fidelity: DataFidelity) -> Tensor:
    """Return (objects, 1, 1, 1) for oversampled frames, whose highest frequencies are noise."""
    order, intensity = DIFFERENCE_ORDER, fidelity.amplitudes.square()
    ripple = intensity.diff(order, 2).diff(order, 3) / math.comb(2 * order, order)
    variance = ripple.square_() / (4 * F.avg_pool2d(intensity, order + 1, 1) + EPSILON)
    if fidelity.lower_bounds is not None:
        variance[F.max_pool2d(fidelity.lower_bounds.float(), order + 1, 1) > 0] = math.nan
    # The sharp central peak is no noise, so the largest 1 % are capped.
    variance = variance.flatten(2)
    rank = (0.01 * variance.isfinite().sum(2, keepdim=True)).long()
    cap = variance.nan_to_num(0).topk(variance.shape[2] // 100 + 1).values.gather(2, rank)
    total = torch.minimum(variance, cap).nanmean(2).nansum(1) * intensity[0, 0].numel()
    return fidelity.compute_misfit(total.view(-1, 1, 1, 1))
