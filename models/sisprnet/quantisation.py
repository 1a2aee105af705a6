"""The compact network in 8-bit integers, written so that OpenVINO recognises and keeps them."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import register_parametrization

MAX_FEATURE = 8.0
"""The UR blocks normalise their features. They only add a correction, so clipping is harmless."""


class _QuantisedWeight(nn.Module):
    """A weight as int8 values with one scale per output channel."""

    def __init__(self, weight: Tensor, max_value: int) -> None:
        super().__init__()
        input_axes = list(range(1, weight.ndim))
        self._scale = weight.abs().amax(input_axes, keepdim=True).clamp_min(1e-12) / max_value
        self._values = (weight / self._scale).round().to(torch.int8)

    def forward(self, _weight: Tensor) -> Tensor:
        return self._values.float() * self._scale


def _quantise_input(_layer: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return torch.fake_quantize_per_tensor_affine(inputs[0], MAX_FEATURE / 127, 128, 0, 255)


@torch.no_grad()
def quantise_network(network: nn.Module) -> nn.Module:
    """Return a copy with 8-bit weights in the MLP, and 8-bit arithmetic in large convolutions."""
    network = copy.deepcopy(network)
    for layer in list(network.modules()):
        if isinstance(layer, nn.Linear):
            register_parametrization(layer, "weight", _QuantisedWeight(layer.weight, 127))
        elif isinstance(layer, nn.Conv2d) and layer.in_channels >= 16 and layer.kernel_size[0] > 1:
            # Seven bits, since processors without VNNI would overflow on eight.
            register_parametrization(layer, "weight", _QuantisedWeight(layer.weight, 63))
            layer.register_forward_pre_hook(_quantise_input)
    return network
