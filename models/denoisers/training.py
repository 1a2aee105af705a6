"""Training the denoiser, with a recipe made for half an hour on one processor core."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from models.common.device import use_mixed_precision
from models.common.progress import Progress, ProgressCallback
from models.denoisers.ffdnet import FfdNet

STEP_COUNT = 25_000
BATCH_SIZE, PATCH_PX = 8, 64
SIGMAS = (4 / 255, 90 / 255)
MUON_RATE, ADAM_RATE, DECAY = 0.006, 0.001, 0.02
RATE_CURVE = (0, 0.004, 0.8, 1), (0, 1, 0.45, 0)
"""Fractions of the steps, and the learning rates' factors there."""
MIN_DETAIL = 0.03
"""Patches with less detail than this are drawn less often, since they are uninformative."""


class PatchSampler:
    """Random patches of grey images in 0..1, rotated and mirrored."""

    def __init__(self, images: Sequence[Tensor]) -> None:
        self._images = images
        corners, weights = [], []
        for index, image in enumerate(images):
            # A cell stands for the patches whose top left corner is in its first half.
            steps = image.diff(dim=0, prepend=image[:1]).square()[None]
            detail = F.avg_pool2d(steps, 3 * PATCH_PX // 2, PATCH_PX // 2)[0].sqrt()
            cells = torch.ones_like(detail).nonzero() * (PATCH_PX // 2)
            corners.append(F.pad(cells, (1, 0), value=index))
            weights.append(detail.flatten().clamp(1e-4, MIN_DETAIL))
        self._corners, self._weights = torch.cat(corners), torch.cat(weights)

    def draw_patches(self, count: int) -> Tensor:
        """Return (count, 1, PATCH_PX, PATCH_PX) patches."""
        patches = []
        for index, *corner in self._corners[self._weights.multinomial(count, True)].tolist():
            top, left = (torch.tensor(corner) + torch.randint(PATCH_PX // 2, (2,))).tolist()
            patch = self._images[index][top : top + PATCH_PX, left : left + PATCH_PX]
            quadrant, mirrored = divmod(int(torch.randint(8, ())), 2)
            patches.append((patch.T if mirrored else patch).rot90(quadrant))
        return torch.stack(patches)[:, None]


def train_ffdnet(
    images: Sequence[Tensor], steps: int, device: torch.device, on_progress: ProgressCallback
) -> FfdNet:
    """Train on grey `images` of at least 96 pixels a side, with PyTorch's global generator."""
    network, patches = _create_network().to(device), PatchSampler(images)
    first, *hidden, last = network.kernels
    optimisers = [
        torch.optim.Muon(hidden, MUON_RATE, weight_decay=DECAY),
        torch.optim.Adam([first, last, *network.biases], ADAM_RATE, betas=(0.9, 0.99)),
    ]
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(
            optimiser, lambda step: float(np.interp((step + 0.5) / steps, *RATE_CURVE))
        )
        for optimiser in optimisers
    ]
    for step in range(steps):
        network.zero_grad()
        _compute_loss(network, patches.draw_patches(BATCH_SIZE).to(device)).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        for optimiser, schedule in zip(optimisers, schedules, strict=True):
            optimiser.step()
            schedule.step()
        on_progress(Progress("training the denoiser", step + 1, steps))
    return network.cpu()


def _compute_loss(network: FfdNet, clean: Tensor) -> Tensor:
    """Like minus the mean PSNR, so that every noise level counts; flat patches count less."""
    low, high = map(math.sqrt, SIGMAS)
    sigma = torch.empty_like(clean[:, :, :1, :1]).uniform_(low, high).square()
    sign = torch.randn_like(sigma).sign()
    noise = torch.randn_like(clean)
    with use_mixed_precision(clean.device):
        predicted = network(sign * clean / sigma + noise)
    return ((predicted - noise).square().mean((1, 2, 3)) + 0.03).log().mean()


@torch.no_grad()
def _create_network() -> FfdNet:
    """Hidden layers start near the identity, which lets a plain stack learn from the first step."""
    network = FfdNet()
    first, *hidden, last = network.kernels
    filters = torch.nn.init.orthogonal_(torch.empty(len(first) // 2, first.shape[1]), 0.5)
    first.copy_(torch.cat([filters, -filters]))
    for kernel in hidden:
        torch.nn.init.orthogonal_(kernel, 0.4)
        kernel.view(len(kernel), 9, -1)[:, 4] += 0.9 * torch.eye(len(kernel))
    last.normal_(std=0.003)
    return network
