"""Exact rewrites of the UR units that need far fewer multiplications at inference."""

import copy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.sisprnet.layers import Attention, Block, Decoder

# Along one axis, once each pixel is doubled, 3 taps cover only 2 pixels, in one of these 2 ways.
_TAPS = torch.tensor([[[1.0, 1, 0], [0, 0, 1]], [[1, 0, 0], [0, 1, 1]]])


class _AttendThenBlock(nn.Module):
    """Attention's last 1x1 convolution, its resize and the next 3x3 convolution, as one step."""

    bias_map: Tensor

    def __init__(self, attention: Attention, block: Block, side: int) -> None:
        super().__init__()
        self.attention, self.norm, self.act = attention, block.norm, block.act
        expansion, bias = attention.conv.weight[..., 0, 0], attention.conv.get_parameter("bias")
        weight = torch.einsum("ocyx,ci,pay,qbx->opqiab", block.conv.weight, expansion, _TAPS, _TAPS)
        weight = weight.flatten(0, 2).contiguous()
        self.conv = nn.Conv2d(weight.shape[1], len(weight), 2, padding=1, bias=False, device="meta")
        self.conv.weight = nn.Parameter(weight)
        self.register_buffer(
            "bias_map", block.conv(bias.view(1, -1, 1, 1).repeat(1, 1, side, side))
        )

    def forward(self, x: Tensor) -> Tensor:
        x = F.pixel_shuffle(self.conv(self.attention.attend_values(x)), 2)[..., 1:-1, 1:-1]
        return self.act(self.norm(x + self.bias_map))


@torch.no_grad()
def fold_network[Network: Decoder](network: Network) -> Network:
    """Return a copy that computes the same function faster."""
    network = copy.deepcopy(network).eval()
    for name, scale in (("preupsample.1.0", 1), ("upsample1.0.0", 2)):
        unit, side = network.get_submodule(name), scale * network.feature_px
        first, attention, block, last = unit.get_submodule("upsample").children()
        assert isinstance(attention, Attention) and isinstance(block, Block)
        unit.upsample = nn.Sequential(first, _AttendThenBlock(attention, block, side), last)
    return network
