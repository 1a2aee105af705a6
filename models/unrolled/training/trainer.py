"""Truncated backpropagation over a pool of partly solved frames.

Each step advances a random batch of the pool by a few iterations, and new frames replace the
oldest. So memory does not grow with the iteration count, and a solver may choose any count.
"""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from models.common.distributed import get_rank
from models.common.metrics import compute_psnr_db, remove_global_phase
from models.common.muon import Muon
from models.common.tensors import OBJECT_AXES
from models.common.training_loop import TrainingContext, TrainingStage
from models.unrolled import grid
from models.unrolled.network import (
    GRID_SIZES,
    State,
    UnrolledNetwork,
    create_state,
    select_head_inputs,
)
from models.unrolled.training.benches import OBJECTS_PER_BENCH, Examples, ExampleSource
from models.unrolled.training.objects import ImageSampler

STEP_COUNT, FINE_TUNING_STEP_COUNT, BATCH_SIZE = 16_000, 1_200, 12
UNROLL_COUNT, POOL_BATCH_COUNT = 4, 12
VALIDATION_COUNT, VALIDATION_SEED = 24, (2**32,)


class GridRecipe(NamedTuple):
    """The training of one cell. Fractions are of the first cell's steps and batch size."""

    name: str
    step_fraction: float
    batch_fraction: float
    lifetime: int
    """The mean number of steps that a frame takes part in."""
    learning_rate: float


RECIPES = (
    GridRecipe("coarse", 1, 1, 5, 0.006),
    GridRecipe("fine", 0.65, 1 / 3, 3, 0.004),
    GridRecipe("detail", 0.055, 1 / 6, 2, 0.0015),
)


class Batch(NamedTuple):
    state: State
    optics: grid.GridOptics
    data: grid.GridData
    truth: Tensor

    def list_tensors(self) -> list[Tensor]:
        return [*self.state, *self.optics, *self.data, self.truth]

    def select(self, indices: Tensor) -> "Batch":
        def select_rows[Part: tuple[Tensor, ...]](part: Part) -> Part:
            return type(part)(*(tensor[indices] for tensor in part))

        parts = select_rows(self.state), select_rows(self.optics), select_rows(self.data)
        return Batch(*parts, self.truth[indices])


class UnrolledTrainer:
    """Trains the cells from coarse to fine, each on the results of those before it."""

    def __init__(self, network: UnrolledNetwork, draw_image: ImageSampler, seed: int) -> None:
        self._network, self._draw_image, self._seed = network, draw_image, (seed, get_rank())
        self._device, self._level = next(network.parameters()).device, len(network) - 1

    def train_network(
        self, step_count: int, batch_size: int, is_tuning: bool, context: TrainingContext
    ) -> None:
        """Unless `is_tuning`, each cell starts from the trained one before it."""
        torch.set_flush_denormal(True)
        for self._level, recipe in enumerate(RECIPES):
            cell, steps = self._network[self._level], round(step_count * recipe.step_fraction)
            if self._level and not is_tuning:
                cell.load_state_dict(self._network[self._level - 1].state_dict())
            rate = recipe.learning_rate / (5 if is_tuning else 1)
            stage = TrainingStage(recipe.name, max(steps, 1), rate, create_optimiser=Muon)
            size = max(1, round(batch_size * recipe.batch_fraction))
            losses = self._iterate_losses(size, recipe.lifetime, stage.count_done_steps(context))
            stage.minimise_loss(cell, partial(lambda source, _: next(source), losses), context)

    @torch.no_grad()
    def compute_validation_psnr_db(self) -> float:
        """Return the mean PSNR, on the grid in training, of objects and benches of another seed."""
        source = ExampleSource(self._draw_image, GRID_SIZES[self._level], VALIDATION_SEED)
        batch = self._create_batch(
            [source[index] for index in range(VALIDATION_COUNT // OBJECTS_PER_BENCH)]
        )
        outputs, _ = self._run_cell(
            self._level, batch, UNROLL_COUNT * RECIPES[self._level].lifetime
        )
        scores = []
        pairs = (grid.to_complex(x).cpu() for x in (outputs, batch.truth))
        for output, truth in zip(*pairs, strict=True):
            phase, expected = (x[truth.abs() > 0.3].angle().numpy() for x in (output, truth))
            scores.append(compute_psnr_db(remove_global_phase(phase, expected), expected))
        return float(np.mean(scores))

    def _iterate_losses(self, batch_size: int, lifetime: int, first_step: int) -> Iterator[Tensor]:
        seed = *self._seed, first_step
        source = ExampleSource(self._draw_image, GRID_SIZES[self._level], seed)
        worker_count = max((os.cpu_count() or 1) - 2, 0) if self._device.type == "cuda" else 0
        examples = iter(DataLoader(source, None, sampler=count(), num_workers=worker_count))  # type: ignore[arg-type]
        bench_count = -(-2 * batch_size // OBJECTS_PER_BENCH)

        def draw_batch(batch_count: int = 1) -> Batch:
            return self._create_batch([next(examples) for _ in range(batch_count * bench_count)])

        pool, rng = draw_batch(POOL_BATCH_COUNT // 2), np.random.default_rng(seed)
        ages = np.zeros(len(pool.truth))
        while True:
            for _ in range(2 * lifetime):
                rows = rng.choice(len(ages), batch_size, replace=False)
                batch = pool.select(indices := torch.from_numpy(rows).to(self._device))
                outputs, state = self._run_cell(self._level, batch, UNROLL_COUNT)
                for column, values in zip(pool.state, state, strict=True):
                    column[indices] = values.detach()
                ages[rows] += 1
                yield _compute_loss(outputs, batch.truth)
            fresh = draw_batch()
            oldest = np.argsort(-ages * rng.uniform(0.3, 1.3, len(ages)))[: len(fresh.truth)]
            for column, values in zip(pool.list_tensors(), fresh.list_tensors(), strict=True):
                column[oldest] = values
            ages[oldest] = 0

    @torch.no_grad()
    def _create_batch(self, benches: Sequence[Examples]) -> Batch:
        """Solve `benches` on the coarser grids, and return the start of the one in training."""
        truth_px = 2 * GRID_SIZES[self._level]
        truth = torch.cat([grid.resize_images(bench.truth, truth_px) for bench in benches])
        truth = truth.to(self._device)
        field = truth.new_zeros(len(truth), 2, GRID_SIZES[0], GRID_SIZES[0])
        field[:, 0] = 1
        zero_order = create_state(field, 0).zero_order
        for level, size in enumerate(GRID_SIZES[: self._level + 1]):
            optics = [grid.create_optics(b.pupil, b.defocus_rad, size, 2 * size) for b in benches]
            data = [grid.create_data(bench.samples.crop(2 * size)) for bench in benches]
            optics = [one for one in optics for _ in range(OBJECTS_PER_BENCH)]
            state = create_state(field, 2 * size)._replace(zero_order=zero_order)
            batch = Batch(state, self._concatenate(optics), self._concatenate(data), truth)
            if level < self._level:
                iteration_count = UNROLL_COUNT * (RECIPES[level].lifetime - 1)
                field, (*_, zero_order) = self._run_cell(level, batch, iteration_count)
        return batch

    def _concatenate[Part: tuple[Tensor, ...]](self, parts: Sequence[Part]) -> Part:
        columns = zip(*parts, strict=True)
        return type(parts[0])(*(torch.cat(column).to(self._device) for column in columns))

    def _run_cell(self, level: int, batch: Batch, iteration_count: int) -> tuple[Tensor, State]:
        cell, state = self._network.get_cell(GRID_SIZES[level]), batch.state
        state = state._replace(hidden=state.hidden.contiguous(memory_format=torch.channels_last))
        for _ in range(iteration_count):
            state, _ = cell(state, batch.optics, batch.data)
        return cell.head(*select_head_inputs(state, batch.optics)), state


def _compute_loss(outputs: Tensor, truth: Tensor) -> Tensor:
    """Return the log of the squared error in the aperture, without the global phase.

    The floor keeps easy objects from dominating; it is lower for weak ones, which need precision.
    """
    truth_intensity = truth.square().sum(1, keepdim=True)
    weights = (truth_intensity > 0.02).float()
    weights = weights / weights.sum(OBJECT_AXES, keepdim=True)
    overlap = (grid.multiply_pairs(outputs, truth, conjugate=True) * weights).sum((2, 3))
    energy = ((outputs.square() + truth.square()) * weights).sum(OBJECT_AXES)
    variance = (1 - (truth * weights).sum((2, 3)).square().sum(1)).clamp(min=0)
    error = energy - 2 * (overlap.square().sum(1) + 1e-8).sqrt()
    return (error + 4e-4 + 6e-3 * variance).log().mean()
