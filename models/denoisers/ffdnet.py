"""FFDNet (Zhang, Zuo, Zhang 2018): plain convolutions on a pixel-unshuffled image."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

CHANNELS = (4, *[64] * 9, 4)


class FfdNet(nn.Module):
    """Predicts the noise in images (batch, 1, rows, columns) whose noise has a deviation of one.

    Dividing by the noise level takes the place of the paper's noise map, and the first layer is
    invariant to an offset. So any scale and sign will do, such as an imaginary part's.
    """

    def __init__(self) -> None:
        super().__init__()
        # Kernels are matrices (out, 3 x 3 x in): channels last, and as the Muon optimiser needs.
        shapes = [(out, 9 * inputs) for inputs, out in pairwise(CHANNELS)]
        self.kernels = nn.ParameterList(torch.zeros(shape) for shape in shapes)
        self.biases = nn.ParameterList(torch.zeros(out) for out, _ in shapes)

    def forward(self, images: Tensor) -> Tensor:
        centred = images - images.mean(
            (2, 3), keepdim=True
        )  # avoids cancellation in half precision
        features = F.pad(F.pixel_unshuffle(centred, 2), (1, 1, 1, 1), "replicate")
        features = features.contiguous(memory_format=torch.channels_last)
        for layer, (kernel, bias) in enumerate(zip(self.kernels, self.biases, strict=True)):
            if layer:
                features = features.relu_()
            else:
                kernel = kernel - kernel.mean(1, keepdim=True)
            weight = kernel.view(len(kernel), 3, 3, -1).permute(0, 3, 1, 2)
            features = F.conv2d(features, weight, bias, padding=min(layer, 1))
        return F.pixel_shuffle(features.float(), 2)
