"""The compact SiSPRNet: a smaller front end before the paper's UR blocks and attention."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.common.tensors import apply_separable
from models.optics.objects import create_interpolation, create_object_amplitude
from models.sisprnet.card import MAX_SKETCH_PX, ModelCard
from models.sisprnet.layers import Decoder

COSINE_COUNT = 44
"""Along each axis. The frame is oversampled threefold, so further terms would be noise."""
WIDTH, HIDDEN_WIDTH, DEPTH = 512, 768, 4
CORRECTION_RAD = 0.1
"""The scale of the UR blocks' corrections; their own outputs are of unit size."""


class CosineFeatures(nn.Module):
    """(N, crop_px, crop_px) counts to features independent of exposure, power and black level."""

    cosines: Tensor

    def __init__(self, crop_px: int) -> None:
        super().__init__()
        size = crop_px // 2
        angles = torch.outer(torch.arange(COSINE_COUNT), torch.arange(size) + 0.5) * math.pi / size
        self.register_buffer("cosines", angles.cos() * math.sqrt(2 / size), persistent=False)

    def forward(self, counts: Tensor) -> Tensor:
        binned = F.avg_pool2d(counts[:, None], 2)
        signal = (binned - F.avg_pool2d(binned, 4).amin((2, 3), keepdim=True)).clamp_min(0)
        amplitude = (signal / (signal.mean((2, 3), keepdim=True) + 1e-3)).sqrt()
        return apply_separable(self.cosines, amplitude).flatten(1)


class GatedLayer(nn.Module):
    """A gated residual layer; its products of features suit a quadratic problem."""

    def __init__(self) -> None:
        super().__init__()
        self.expand = nn.Linear(WIDTH, 2 * HIDDEN_WIDTH)
        self.contract = nn.Linear(HIDDEN_WIDTH, WIDTH)
        nn.init.zeros_(self.contract.weight)

    def forward(self, x: Tensor) -> Tensor:
        gate, value = self.expand(F.layer_norm(x, (WIDTH,))).chunk(2, dim=1)
        return x + self.contract(F.silu(gate) * value)


class CompactSisprNet(Decoder):
    """An MLP estimates the phase at low resolution, and the UR blocks correct that estimate."""

    centre: Tensor
    spread: Tensor
    to_features: Tensor
    to_object: Tensor
    from_decoder: Tensor

    def __init__(self, card: ModelCard) -> None:
        super().__init__(feature_channels=4, feature_px=MAX_SKETCH_PX // 2, width=card.ur_width)
        self.kind, self.limits_rad = card.object_kind, card.trained_range.limits_rad
        self.features, coarse_px = CosineFeatures(card.crop_px), card.sketch_px
        self.register_buffer("centre", torch.zeros(COSINE_COUNT**2))
        self.register_buffer("spread", torch.ones(()))
        self.embed = nn.Linear(COSINE_COUNT**2, WIDTH)
        self.mlp = nn.Sequential(
            *(GatedLayer() for _ in range(DEPTH)),
            nn.Linear(WIDTH, coarse_px**2),
            nn.Unflatten(1, (coarse_px, coarse_px)),
        )
        for name, source_px, target_px in (
            ("to_features", coarse_px, MAX_SKETCH_PX),
            ("to_object", coarse_px, card.geometry.object_px),
            ("from_decoder", 2 * MAX_SKETCH_PX, card.geometry.object_px),
        ):
            self.register_buffer(name, create_interpolation(source_px, target_px), persistent=False)
        nn.init.zeros_(self.last.get_parameter("1.weight"))
        nn.init.zeros_(self.last.get_parameter("1.bias"))

    @torch.no_grad()
    def initialise_statistics(self, features: Tensor, targets: Tensor) -> None:
        """Before training: standardise on a sample of `features`; output the mean of `targets`."""
        self.centre.copy_(features.mean(0).half())  # rounded as in the weights file
        self.spread.copy_((features - self.centre).square().mean().sqrt().half())
        self.mlp.get_parameter(f"{DEPTH}.weight").mul_(0.3)
        self.mlp.get_parameter(f"{DEPTH}.bias").copy_(targets.mean(0).flatten())

    def estimate_coarse(self, features: Tensor) -> Tensor:
        """Return the (N, sketch_px, sketch_px) phase in radians."""
        return self.mlp(self.embed((features - self.centre) / self.spread))

    def correct_coarse(self, coarse: Tensor) -> Tensor:
        """Return amplitude and phase, (N, 2, object_px, object_px), for a `coarse` estimate."""
        features = F.pixel_unshuffle(apply_separable(self.to_features, coarse)[:, None], 2)
        corrections = CORRECTION_RAD * self.decode_features(features)
        amplitude, phase = (apply_separable(self.from_decoder, c) for c in corrections.unbind(1))
        phase = (phase + apply_separable(self.to_object, coarse)).clamp(*self.limits_rad)
        implied = create_object_amplitude(phase, self.kind)
        parts = [amplitude + (1 if implied is None else implied), phase]
        return torch.cat(parts, dim=1).unflatten(1, (2, len(self.to_object)))

    def forward(self, counts: Tensor) -> Tensor:
        return self.correct_coarse(self.estimate_coarse(self.features(counts)))
