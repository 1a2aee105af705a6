"""The recurrent cell of one grid.

Its convolutions see only products with the conjugate field, which do not depend on the global
phase, and predict per-pixel complex gains. So the iteration is equivariant to that phase.
"""

from functools import lru_cache
from typing import NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.optics.legendre import count_terms, get_basis
from models.unrolled import grid
from models.unrolled.grid import GridData, GridOptics, multiply_pairs, propagate

GRID_SIZES = 32, 64, 128
"""The grids that have a cell of their own. Finer ones use the last."""
WIDTH, MAX_INTENSITY = 48, 3.0
_MODE_COUNT = count_terms(1)


class State(NamedTuple):
    """The variables of the iteration. Complex ones are real pairs."""

    field: Tensor
    """The object on the grid."""
    velocity: Tensor
    dual: Tensor
    """ADMM's dual variable, on the camera."""
    hidden: Tensor
    zero_order: Tensor
    """The unmodulated amplitude and its two slopes, which follow the pointing: (objects, 2, 3)."""


def create_state(field: Tensor, window: int) -> State:
    """Return the initial state for a real pair `field`."""
    count, _, size, _ = field.shape
    shapes = field.shape[1:], (2, window, window), (WIDTH, size // 2, size // 2), (2, _MODE_COUNT)
    return State(field, *(field.new_zeros(count, *shape) for shape in shapes))


class Cell(nn.Module):
    """One iteration: a projection step and an ADMM step, combined with learned gains."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Conv2d(14 + 1 + grid.CONDITION_COUNT, WIDTH, 2, stride=2)
        self.context = nn.Conv2d(WIDTH, WIDTH, 1)
        self.first, self.second = (nn.Conv2d(WIDTH, WIDTH, 3, padding=1) for _ in range(2))
        self.gate, self.decoder = nn.Conv2d(WIDTH, 2 * WIDTH, 1), _create_output_layer(4 * 10)
        self.dual_weights = nn.Parameter(torch.tensor([0.6, 0.1, 0.5]))
        self.zero_order_weights = nn.Parameter(torch.tensor([[0.95] * 3, [0.2, 0.05, 0.05]]))
        self.head = OutputHead()

    def forward(self, state: State, optics: GridOptics, data: GridData) -> tuple[State, Tensor]:
        """Return the next state, and the misfit (objects, 1, 1, 1) of the given one."""
        field, size = state.field, state.field.shape[-1]
        parasitic = render_zero_order(state.zero_order, optics.zero_order)
        *steps, dual, misfit = self._compute_steps(field + parasitic, state.dual, optics, data)
        scale = (misfit + 0.03).reciprocal()
        moves = [move * scale for move in (*steps, state.velocity)]
        levels = torch.cat([data.levels, 0.7 * misfit.log() + 1.2], dim=1)
        products = _create_features(field, parasitic, *moves)
        features = [products, optics.conditions, levels.expand(-1, -1, size, size)]
        gains, hidden = self._predict_gains(torch.cat(features, dim=1), state.hidden)

        directions = _stack_pairs(0.3 * field, *steps, 0.5 * state.velocity, 0.3 * field)
        terms = multiply_pairs(directions, gains).view(-1, 2, 5, size, size)
        updated = field + terms[:, :, :4].sum(2) + 0.7 * steps[0] + 0.2 * steps[1]
        updated = updated * (_compute_intensity(updated) / MAX_INTENSITY).clamp(min=1).rsqrt()
        overlap = multiply_pairs(terms[:, :, 4] + 0.5 * steps[0], optics.zero_order, conjugate=True)
        overlap = overlap.flatten(2) @ _get_modes(size, field.device).T / size**2
        retention, rate = self.zero_order_weights
        zero_order = retention * state.zero_order + 2 * rate * overlap
        return State(updated, updated - field, dual, hidden, zero_order), misfit

    def _compute_steps(
        self, field: Tensor, dual: Tensor, optics: GridOptics, data: GridData
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the projection step, the ADMM step, the new dual variable and the misfit."""

        def compute_correction(wave: Tensor) -> Tensor:
            ratio = data.amplitude * (_compute_intensity(wave) + data.pedestal).rsqrt() - 1
            return wave * ratio.maximum(data.min_ratio)

        reflection, retention, feedback = self.dual_weights
        wave = propagate(optics.transform, field * optics.beam)
        plain, reflected = compute_correction(wave), compute_correction(wave + reflection * dual)
        gain = field.shape[-1] ** 2 * optics.beam / optics.beam.square().clamp(min=0.5)
        first, second = (
            gain * propagate(optics.transform.transpose(1, 2), correction)
            for correction in (plain, 2 * reflected + feedback * dual)
        )
        misfit = ((plain * plain).sum((1, 2, 3), keepdim=True) + 1e-5).sqrt()
        return first, second, retention * dual - reflected, misfit

    def _predict_gains(self, features: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        merged = self.encoder(_to_channels_last(features)) + hidden
        output = self.first(F.silu(merged)) + self.context(merged.mean((2, 3), keepdim=True))
        output = F.silu(self.second(F.silu(output)) + merged)
        gate, candidate = self.gate(output).chunk(2, dim=1)
        hidden = hidden + gate.sigmoid() * (2 * candidate.sigmoid() - 1 - hidden)
        return F.pixel_shuffle(F.hardtanh(self.decoder(output), -1.5, 1.5).contiguous(), 2), hidden


class OutputHead(nn.Module):
    """Estimates the object on a grid twice as fine, without the beam's and the SLM's errors."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Conv2d(8, WIDTH, 2, stride=2)
        self.first = nn.Conv2d(WIDTH, WIDTH, 3, padding=1)
        self.decoder = _create_output_layer(16 * 2)

    def forward(self, field: Tensor, hidden: Tensor, zero_order: Tensor, pattern: Tensor) -> Tensor:
        """Return the object as a real pair, for the tensors of `select_head_inputs`."""
        features = _create_features(field, render_zero_order(zero_order, pattern))
        merged = self.encoder(_to_channels_last(features)) + hidden
        output = F.silu(self.first(F.silu(merged)) + merged)
        gain = F.pixel_shuffle(self.decoder(output).contiguous(), 4)
        field = grid.resize_images(field, gain.shape[-1])
        return field + multiply_pairs(field, gain)


class UnrolledNetwork(nn.ModuleList):
    """A cell for each of `GRID_SIZES`."""

    def __init__(self) -> None:
        super().__init__(Cell() for _ in GRID_SIZES)

    def get_cell(self, size: int) -> Cell:
        """Return the cell for a grid of `size`."""
        return cast(Cell, self[GRID_SIZES.index(min(size, GRID_SIZES[-1]))])


def select_head_inputs(state: State, optics: GridOptics) -> list[Tensor]:
    """Return the arguments of `OutputHead`."""
    return [state.field, state.hidden, state.zero_order, optics.zero_order]


def _create_output_layer(channel_count: int) -> nn.Conv2d:
    layer = nn.Conv2d(WIDTH, channel_count, 1)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def _create_features(field: Tensor, parasitic: Tensor, *moves: Tensor) -> Tensor:
    """Return each input and the field's two differences, times the conjugate field."""
    down = torch.cat([field[:, :, 1:], field[:, :, -1:]], dim=2) - field
    across = torch.cat([field[..., 1:], field[..., -1:]], dim=3) - field
    inputs = _stack_pairs(field, 4 * parasitic, down, across, *moves)
    return multiply_pairs(inputs, field, conjugate=True)


def render_zero_order(coefficients: Tensor, pattern: Tensor) -> Tensor:
    """Return the estimated unmodulated light, as a real pair that adds to the field."""
    modes = _get_modes(pattern.shape[-1], pattern.device)
    return multiply_pairs(pattern, (coefficients @ modes).view(pattern.shape))


@lru_cache(8)
def _get_modes(size: int, device: torch.device) -> Tensor:
    with torch.inference_mode(False):  # training may use the cached tensor
        return get_basis(size)[:_MODE_COUNT].flatten(1).to(device, copy=True)


def _stack_pairs(*pairs: Tensor) -> Tensor:
    return torch.stack(pairs, dim=2).flatten(1, 2)


def _compute_intensity(pair: Tensor) -> Tensor:
    return (pair * pair).sum(1, keepdim=True)


def _to_channels_last(images: Tensor) -> Tensor:
    return images.contiguous(memory_format=torch.channels_last)
