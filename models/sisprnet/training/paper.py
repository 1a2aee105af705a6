"""The recipe of SiSPRNet's paper, for the original architecture. It takes days on a GPU."""

import torch
from torch import Tensor

from models.common.device import use_mixed_precision
from models.common.training_loop import TrainingContext, TrainingStage
from models.optics.geometry import ObjectKind
from models.optics.objects import create_object_amplitude
from models.sisprnet.original import OriginalSisprNet
from models.sisprnet.training.recipe import Recipe
from models.sisprnet.training.samples import TrainingData

EPOCH_COUNT, FINE_TUNING_EPOCH_COUNT, BATCH_SIZE = 1000, 150, 32


def train_as_published(
    network: OriginalSisprNet,
    data: TrainingData,
    kind: ObjectKind,
    recipe: Recipe,
    is_fine_tuning: bool,
    context: TrainingContext,
) -> None:
    """L1 on both parts plus total variation; Adam at 1e-4, times 0.9 every 100 epochs."""
    epoch_steps = -(-data.training_count // BATCH_SIZE)

    def compute_loss(step: int) -> Tensor:
        frames, phase = data.draw_batch(BATCH_SIZE, recipe.create_rng(0, step))
        truth = torch.stack([phase.cos(), phase.sin()], dim=1)
        if (amplitude := create_object_amplitude(phase, kind)) is not None:
            truth *= amplitude[:, None]
        with use_mixed_precision(frames.device):
            parts = network.train().predict_parts(frames).float()
        variation = parts.diff(dim=2).square().mean() + parts.diff(dim=3).square().mean()
        return (parts - truth).abs().sum(1).mean() + variation

    TrainingStage(
        "paper",
        recipe.steps or epoch_steps * (FINE_TUNING_EPOCH_COUNT if is_fine_tuning else EPOCH_COUNT),
        learning_rate=1e-4,
        betas=(0.9, 0.999),
        schedule=lambda step, _: 0.9 ** (step // (100 * epoch_steps)),
    ).minimise_loss(network, compute_loss, context)
