"""The SLM bench: an object in the aperture, under masks or a defocus kernel."""

from dataclasses import dataclass

from torch import Tensor

from models.operators.base import sum_frames
from models.optics.forward_model import BenchModel


@dataclass(frozen=True, eq=False)
class SlmOperator:
    """An `Operator` whose fields are centred, with unit energy over a whole period."""

    model: BenchModel
    masks: Tensor
    """Complex, (frames, object_px, object_px)."""
    zero_order: Tensor | float = 0.0
    """The unmodulated reflectance, relative to the modulated one."""

    def forward(self, objects: Tensor, frames: slice) -> Tensor:
        return self.model.propagate((self.masks[frames] * objects).add_(self.zero_order))

    def adjoint(self, fields: Tensor, frames: slice) -> Tensor:
        return sum_frames(self.model.backpropagate(fields).mul_(self.masks[frames].conj()))
