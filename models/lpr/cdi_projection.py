"""The data step of CDI, at any resolution."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from models.common.tensors import OBJECT_AXES
from models.lpr.projection import AmplitudeProjection
from models.operators.cdi import CdiOperator
from models.optics.fidelity import DataFidelity


@dataclass(eq=False)
class CdiProjection(AmplitudeProjection[CdiOperator]):
    """One frame against a batch of candidate objects."""

    @classmethod
    def from_support(cls, support: Tensor, fidelity: DataFidelity) -> Self:
        """`support` is (batch or 1, 1, rows, columns), cropped to its bounding box."""
        return cls(CdiOperator(support, fidelity.amplitudes.shape[2:]), fidelity)

    def with_support(self, support: Tensor) -> Self:
        """Return the problem for another `support`."""
        return replace(self, operator=replace(self.operator, support=support))

    def with_offset(self, offset_px: Iterable[float]) -> Self:
        """Return the problem with the zero frequency at the fractional index `offset_px`."""
        offset_px = tuple(map(float, offset_px))
        return replace(self, operator=replace(self.operator, offset_px=offset_px))

    @property
    def object_shape(self) -> tuple[int, ...]:
        """(rows, columns) of the support's bounding box."""
        return self.operator.support.shape[2:]

    @property
    def object_rms(self) -> Tensor:
        """The root mean square of the object within the support, by Parseval's theorem."""
        return (self.fidelity.energy / self.operator.support.sum(OBJECT_AXES, keepdim=True)).sqrt()

    def constrain(self, objects: Tensor) -> Tensor:
        return super().constrain(objects) * self.operator.support

    def resize(self, objects: Tensor) -> Tensor:
        """Return the `objects` of another resolution as admissible objects of this one."""
        return self.constrain(resize_objects(objects, self.object_shape))

    def draw_objects(self, count: int, is_real: bool, generator: torch.Generator) -> Tensor:
        """Return `count` random smooth objects."""
        dtype = torch.float32 if is_real else torch.complex64
        knots = torch.randn(count, 1, 4, 4, dtype=dtype, generator=generator)
        smooth = resize_objects(1 + knots.to(self.operator.support.device) / 2, self.object_shape)
        return self.constrain(self.object_rms * smooth)

    def downsample(self, factor: int) -> Self:
        """Return the problem for pixels `factor` times as wide, which uses the frame's centre."""
        if factor == 1:
            return self
        support, frame_shape = self.operator.support, self.operator.frame_shape
        shape = [math.ceil(side / factor) for side in self.object_shape]
        sides = [
            round(n * a / b) for n, a, b in zip(frame_shape, shape, self.object_shape, strict=True)
        ]
        y, x = (torch.fft.fftfreq(side, device=support.device) for side in sides)
        centre = self.fidelity.select(lambda s: s[..., *index_centre(sides, support.device)])
        # Square pixels model the support's edge exactly, and points its inside: use their mean.
        envelope = torch.outer(y.sinc(), x.sinc()).sqrt()
        gain = math.sqrt(math.prod(sides) / math.prod(frame_shape)) / envelope
        fidelity = DataFidelity.from_amplitudes(centre.amplitudes * gain, centre.lower_bounds)
        support = F.adaptive_max_pool2d(support.float(), shape) > 0
        return self.from_support(support, fidelity).with_offset(self.operator.offset_px)


def index_centre(shape: Sequence[int], device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the indices of the `shape` lowest frequencies, where the zero frequency is first."""
    rows, columns = ((torch.fft.fftfreq(n, device=device) * n).round().long() for n in shape)
    return rows[:, None], columns


def resize_objects(objects: Tensor, shape: Sequence[int]) -> Tensor:
    """Resize real or complex (batch, 1, rows, columns) `objects` bicubically."""
    if objects.shape[2:] == shape:
        return objects
    if objects.is_complex():
        return torch.complex(
            *(resize_objects(part, shape) for part in (objects.real, objects.imag))
        )
    return F.interpolate(objects, tuple(shape), mode="bicubic")


def crop_support(support: Tensor) -> Tensor:
    """Crop a (rows, columns) `support`, which may wrap round the frame, to its bounding box."""
    for axis, size in enumerate(support.shape):
        indices = support.any(1 - axis).nonzero()[:, 0]
        if indices[0] == 0 and indices[-1] == size - 1:
            support = support.roll(-int(indices[indices.diff().argmax() + 1]), axis)
    return support[find_bounding_box(support)]


def find_bounding_box(mask: Tensor) -> tuple[slice, slice]:
    """Return the rows and columns that enclose the true pixels of a (rows, columns) `mask`."""
    rows, columns = mask.any(1).nonzero(), mask.any(0).nonzero()
    return slice(int(rows[0]), int(rows[-1]) + 1), slice(int(columns[0]), int(columns[-1]) + 1)
