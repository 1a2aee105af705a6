"""SiSPRNet exactly as its authors released it: 19,256,469 parameters."""

import torch
from torch import Tensor, nn

from models.sisprnet.card import DEFAULT_CROP_PX, ORIGINAL_UR_WIDTH
from models.sisprnet.layers import Block, Decoder

FEATURE_PX = 32


class OriginalSisprNet(Decoder):
    """Takes raw counts. Its instance norms make it nearly invariant to their scale."""

    def __init__(self) -> None:
        super().__init__(1, FEATURE_PX, ORIGINAL_UR_WIDTH)
        width = FEATURE_PX**2
        first, second, third = (
            Block(inputs, width, size=1, norm=False)
            for inputs in (DEFAULT_CROP_PX**2, width, width)
        )
        extractor = nn.Sequential(first, nn.Dropout(0.2), second, third)
        self.in_layer = nn.ModuleDict({"extractor": extractor})

    def predict_parts(self, counts: Tensor) -> Tensor:
        """Return real and imaginary parts, (N, 2, 128, 128), for (N, 128, 128) counts."""
        features = self.in_layer["extractor"](counts.reshape(-1, DEFAULT_CROP_PX**2, 1, 1))
        return self.decode_features(features.reshape(-1, 1, FEATURE_PX, FEATURE_PX))

    def forward(self, counts: Tensor) -> Tensor:
        """Return amplitude and phase, (N, 2, 128, 128)."""
        real, imaginary = self.predict_parts(counts).float().unbind(1)
        amplitude = (real.square() + imaginary.square()).sqrt()
        return torch.stack([amplitude, torch.atan2(imaginary, real)], dim=1)
