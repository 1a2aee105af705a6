"""SiSPRNet's building blocks. Attribute names are those of its authors' checkpoints."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Block(nn.Module):
    """Convolution, instance norm (unless `norm` is off) and PReLU."""

    def __init__(self, inputs: int, outputs: int, size: int = 3, norm: bool = True) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, size, padding=size // 2)
        self.norm = nn.InstanceNorm2d(outputs) if norm else nn.Identity()
        self.act = nn.PReLU()

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.norm(self.conv(x)))


class Attention(nn.Module):
    """Self-attention at half resolution. As released, it does not add its input back."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.theta, self.phi, self.g = (nn.Conv2d(channels, channels // 2, 1) for _ in range(3))
        self.conv = nn.Conv2d(channels // 2, channels, 1)

    def attend_values(self, x: Tensor) -> Tensor:
        """Return the attended values, at half the resolution and half the channels."""
        half = F.avg_pool2d(x, 2)
        eighth = F.avg_pool2d(half, 4)  # pooling commutes with the 1x1 convolutions
        query, keys, values = self.theta(half), self.phi(eighth), self.g(eighth)
        weights = torch.softmax(query.flatten(2).transpose(1, 2) @ keys.flatten(2), dim=-1)
        return (weights @ values.flatten(2).transpose(1, 2)).transpose(1, 2).reshape(query.shape)

    def forward(self, x: Tensor) -> Tensor:
        return F.interpolate(self.conv(self.attend_values(x)), scale_factor=2.0)


class URUnit(nn.Module):
    """The residual unit of an up-sampling and reconstruction (UR) block."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.upsample = nn.Sequential(
            Block(inputs, outputs), Attention(outputs), Block(outputs, outputs), Attention(outputs)
        )
        self.upsample_chn = Block(inputs, outputs)
        self.activation = nn.PReLU()

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.upsample(x) + self.upsample_chn(x))


class Decoder(nn.Module):
    """Stem, two UR blocks and head: feature maps to two channels, four times as wide."""

    def __init__(self, feature_channels: int, feature_px: int, width: int) -> None:
        super().__init__()
        self.feature_px = feature_px
        self.preupsample = nn.Sequential(
            Block(feature_channels, width),
            nn.Sequential(URUnit(width, 4 * width)),
            nn.PixelShuffle(2),
        )
        self.upsample1 = nn.Sequential(nn.Sequential(URUnit(width, 2 * width)), nn.PixelShuffle(2))
        self.last = nn.Sequential(Block(width // 2, 2, norm=False), nn.Conv2d(2, 2, 3, padding=1))

    def decode_features(self, features: Tensor) -> Tensor:
        """Map (N, feature_channels, feature_px, feature_px) to (N, 2, 4 feature_px, ...)."""
        return self.last(self.upsample1(self.preupsample(features)))
