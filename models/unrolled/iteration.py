"""The iterations on one grid, through a compiled cell."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from models.common.programs import assign_tensors, compile_program
from models.optics.resampling import FrameSamples
from models.unrolled import grid
from models.unrolled.grid import GridData, GridOptics
from models.unrolled.network import Cell, State, create_state, select_head_inputs

StopRule = Callable[[list[float]], bool]
"""Takes the misfit before each iteration so far."""


class GridResult(NamedTuple):
    state: State
    output: Tensor
    """The object, as a real pair on a grid twice as fine."""
    misfits: list[float]

    @property
    def size(self) -> int:
        """The side of the grid."""
        return self.state.field.shape[-1]


class CompiledCell:
    """A cell for one object, one grid `size` and one `window` of samples. It is thread-safe."""

    def __init__(self, cell: Cell, size: int, window: int) -> None:
        device, generator = cell.dual_weights.device, torch.Generator().manual_seed(0)
        field = torch.rand(1, 2, size, size, generator=generator).to(device)
        intensity = torch.rand(1, 1, window, window, generator=generator).to(device)
        samples = FrameSamples(intensity, intensity > 0.9, intensity[..., :1, :1] / 10)
        optics = grid.create_optics(field[0, 0] + 1j, grid.PAPER_DEFOCUS_RAD, size, window)
        examples = *create_state(field, window), *optics, *grid.create_data(samples)
        self._program = compile_program(
            partial(_run_cell, cell), [x.contiguous() for x in examples]
        )
        self._head = compile_program(lambda *x: [cell.head(*x)], self._select_head_inputs())
        self._lock, self.runtime = threading.Lock(), self._program.name

    def iterate(
        self, state: State, optics: GridOptics, data: GridData, should_stop: StopRule
    ) -> GridResult:
        """Advance `state` at least once, and until `should_stop`."""
        program, misfits = self._program, list[float]()
        with self._lock:
            assign_tensors(program.inputs, [*state, *optics, *data])
            while not (misfits and should_stop(misfits)):
                program.run()
                assign_tensors(program.inputs, program.outputs[:-1])
                misfits.append(program.outputs[-1].item())
            assign_tensors(self._head.inputs, self._select_head_inputs())
            self._head.run()
            state = State(*map(torch.clone, program.outputs[:-1]))
            return GridResult(state, self._head.outputs[0].clone(), misfits)

    def _select_head_inputs(self) -> list[Tensor]:
        return select_head_inputs(*_unflatten_inputs(self._program.inputs)[:2])


def _unflatten_inputs(tensors: Sequence[Tensor]) -> tuple[State, GridOptics, GridData]:
    first, second = len(State._fields), -len(GridData._fields)
    return State(*tensors[:first]), GridOptics(*tensors[first:second]), GridData(*tensors[second:])


def _run_cell(cell: Cell, *tensors: Tensor) -> list[Tensor]:
    state, misfit = cell(*_unflatten_inputs(tensors))
    return [*state, misfit]
