"""Training the compact network in two stages: the MLP, then the UR blocks.

A step through the UR blocks costs fifty times as much as one through the MLP, which contributes
most of the quality. Training the MLP alone first makes a GPU unnecessary.
"""

import math
from contextlib import closing

import numpy as np
import torch
from torch import Tensor, nn

from models.common.device import use_mixed_precision
from models.common.prefetch import map_prefetched
from models.common.tensors import apply_separable
from models.common.training_loop import TrainingContext, TrainingStage
from models.optics.objects import create_object_amplitude
from models.sisprnet.compact import CompactSisprNet
from models.sisprnet.training.recipe import FINE_TUNING_STEP_COUNT, STEP_COUNT, Recipe
from models.sisprnet.training.samples import TrainingBatch, TrainingData

BENCHES_PER_STEP = 4
REUSE_COUNT = 4
"""Simulating a frame costs about four passes through the MLP, so each is used four times."""
BUFFER_CAPACITY, INITIAL_BUFFER_SIZE = 192_000, 12_800


class CompactTrainer:
    def __init__(
        self, network: CompactSisprNet, data: TrainingData, recipe: Recipe, is_fine_tuning: bool
    ) -> None:
        self._network, self._data, self._recipe = network, data, recipe
        self._is_fine_tuning = is_fine_tuning
        self._step_count = recipe.steps or (
            FINE_TUNING_STEP_COUNT if is_fine_tuning else STEP_COUNT
        )
        self._to_coarse = torch.linalg.pinv(network.to_object)

    def train_network(self, context: TrainingContext) -> None:
        """Run both stages, resuming from `context`'s checkpoints."""
        self._train_mlp(context)
        self._train_decoder(context)

    def _train_mlp(self, context: TrainingContext) -> None:
        network, step_count, batch_size = self._network, self._step_count, self._recipe.batch
        new_count = batch_size // REUSE_COUNT
        initial_steps = min(INITIAL_BUFFER_SIZE // new_count, 1 + step_count // 10)
        initial = _concatenate([self._draw_samples(index, True) for index in range(initial_steps)])
        if not self._is_fine_tuning:
            network.initialise_statistics(*initial)
        capacity = new_count * min(BUFFER_CAPACITY // new_count, initial_steps + step_count)
        buffer = _ReplayBuffer(capacity, *initial)
        # Weighs a coarse error as it will count once it is resized to the object.
        gram = network.to_object.T @ network.to_object
        metric = torch.linalg.cholesky(gram * len(gram) / len(network.to_object))
        rate = 6e-4 if self._is_fine_tuning else 1.2e-3
        stage = TrainingStage("sketch", step_count, rate, weight_decay=0.1)
        indices = range(initial_steps + stage.count_done_steps(context), initial_steps + step_count)

        with closing(map_prefetched(self._draw_samples, indices)) as samples:

            def compute_loss(step: int) -> Tensor:
                buffer.add_samples(*next(samples))
                inputs, targets = buffer.draw_batch(batch_size, self._recipe.create_rng(1, step))
                with use_mixed_precision(inputs.device):
                    outputs = network.estimate_coarse(inputs)
                error = self._discount_piston(outputs.float() - targets)
                return _compute_log_mse(apply_separable(metric.T, error))

            stage.minimise_loss(nn.ModuleList([network.embed, network.mlp]), compute_loss, context)

    def _train_decoder(self, context: TrainingContext) -> None:
        network, recipe = self._network, self._recipe

        def compute_loss(step: int) -> Tensor:
            frames, truth = self._data.draw_batch(recipe.batch // 64, recipe.create_rng(2, step))
            with torch.no_grad():
                coarse = network.estimate_coarse(network.features(frames))
            amplitude, phase = network.correct_coarse(coarse).unbind(1)
            modulus = create_object_amplitude(truth, network.kind)
            amplitude_loss = (amplitude - (1 if modulus is None else modulus)).square().mean()
            return _compute_log_mse(self._discount_piston(phase - truth)) + amplitude_loss

        rate = 1e-3 if self._is_fine_tuning else 3e-3
        decoder = nn.ModuleList([network.preupsample, network.upsample1, network.last])
        stage = TrainingStage("correction", max(1, self._step_count // 6), rate)
        stage.minimise_loss(decoder, compute_loss, context)

    def _discount_piston(self, error: Tensor) -> Tensor:
        """For general objects, the piston counts only enough to keep the phase in range."""
        return error - 0.7 * error.mean((1, 2), True) if self._recipe.preset == "general" else error

    def _draw_samples(self, index: int, is_shared: bool = False) -> TrainingBatch:
        """Return one step's new features, and the coarse phases that best fit their objects."""
        rng = self._recipe.create_rng(0, index, is_shared)
        count = self._recipe.batch // REUSE_COUNT // BENCHES_PER_STEP
        batches = (self._data.draw_batch(count, rng) for _ in range(BENCHES_PER_STEP))
        return _concatenate(
            [(self._network.features(x), apply_separable(self._to_coarse, y)) for x, y in batches]
        )


class _ReplayBuffer:
    """The most recent samples, in half precision."""

    def __init__(self, capacity: int, inputs: Tensor, targets: Tensor) -> None:
        self._inputs = inputs.new_empty(capacity, *inputs.shape[1:], dtype=torch.float16)
        self._targets = targets.new_empty(capacity, *targets.shape[1:], dtype=torch.float16)
        self._count = 0
        self.add_samples(inputs, targets)

    def add_samples(self, inputs: Tensor, targets: Tensor) -> None:
        start = self._count % len(self._inputs)
        self._inputs[start : start + len(inputs)] = inputs
        self._targets[start : start + len(inputs)] = targets
        self._count += len(inputs)

    def draw_batch(self, count: int, rng: np.random.Generator) -> TrainingBatch:
        indices = rng.integers(min(self._count, len(self._inputs)), size=count)
        return self._inputs[indices].float(), self._targets[indices].float()


def _concatenate(batches: list[TrainingBatch]) -> TrainingBatch:
    inputs, targets = zip(*batches, strict=True)
    return torch.cat(inputs), torch.cat(targets)


def _compute_log_mse(error: Tensor) -> Tensor:
    """The mean of log errors, which is what a mean PSNR rewards."""
    return ((error / math.tau).square().mean((1, 2)) + 3e-4).log().mean()
