"""Total-variation denoising."""

import torch
from torch import Tensor

from models.common.tensors import EPSILON

ITERATION_COUNT = 12
WEIGHT = 0.8
"""Of the total variation, in standard deviations of the noise."""


def denoise_tv(images: Tensor, sigma: Tensor) -> Tensor:
    """A `Denoiser`: Chambolle's projected gradient on the dual problem."""
    radius = WEIGHT * sigma + EPSILON
    dual = images.new_zeros(2, *images.shape)
    dual_y, dual_x = dual[0, ..., :-1, :], dual[1, ..., :-1]
    denoised = images
    for _ in range(ITERATION_COUNT):
        dual_y.add_(denoised.diff(dim=-2), alpha=0.24)
        dual_x.add_(denoised.diff(dim=-1), alpha=0.24)
        dual /= torch.hypot(*dual).div_(radius).clamp_(min=1)
        denoised = images + dual[0] + dual[1]
        denoised[..., 1:, :] -= dual_y
        denoised[..., 1:] -= dual_x
    return denoised
