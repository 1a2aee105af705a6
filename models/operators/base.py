"""The interface of the operators."""

from typing import Protocol

from torch import Tensor


class Operator(Protocol):
    """A map from objects (batch, 1, rows, columns) to fields (batch, frames, rows, columns).

    `frames` selects a chunk of the frames, so that a large stack is never held at once.
    """

    def forward(self, objects: Tensor, frames: slice, /) -> Tensor:
        """Return the complex fields on the camera for real or complex `objects`."""

    def adjoint(self, fields: Tensor, frames: slice, /) -> Tensor:
        """Return the adjoint of `forward`'s linear part, applied to `fields`."""


def sum_frames(stack: Tensor) -> Tensor:
    """Sum (batch, frames, rows, columns) over the frames; a single frame is not copied."""
    return stack if stack.shape[1] == 1 else stack.sum(1, keepdim=True)
