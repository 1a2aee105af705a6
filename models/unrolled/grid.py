"""The phase retrieval problem on one grid over the aperture.

Complex images are real pairs (objects, 2, rows, columns), since OpenVINO has no complex type.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from models.common.tensors import OBJECT_AXES, apply_separable, to_phasor
from models.optics.legendre import create_coordinates
from models.optics.resampling import FrameSamples

PEDESTAL_DEVIATIONS = 1.6
"""The pedestal under the square root, in standard deviations of a dark sample."""
PAPER_DEFOCUS_RAD = 6.5
CONDITION_COUNT = 7


class GridOptics(NamedTuple):
    """The bench on a (size, size) grid. Each tensor has the objects as its first axis."""

    transform: Tensor
    """Upsampling, defocus and DFT along one axis, as a real (2 window, 2 size) block matrix."""
    beam: Tensor
    """The illumination's amplitude, of unit RMS."""
    zero_order: Tensor
    """The object that would look like unmodulated light of unit amplitude."""
    conditions: Tensor
    """The beam, the coordinates, the defocus and the resolution, as the network's inputs."""


class GridData(NamedTuple):
    """Frames of unit energy. They are transposed, as `propagate` leaves its fields."""

    amplitude: Tensor
    pedestal: Tensor
    min_ratio: Tensor
    """Of a correction to its field: -1, or 0 where the amplitude is a lower bound."""
    levels: Tensor
    """The fraction of exact samples, and the noise, as the network's inputs."""


def to_pair(field: Tensor) -> Tensor:
    """Convert complex (objects, 1, rows, columns) to real (objects, 2, rows, columns)."""
    return torch.cat([field.real, field.imag], dim=1)


def to_complex(pair: Tensor) -> Tensor:
    """Return the inverse of `to_pair`."""
    return torch.complex(*pair.chunk(2, dim=1))


def multiply_pairs(first: Tensor, second: Tensor, conjugate: bool = False) -> Tensor:
    """Return `first * second`, or `first * conj(second)`. Channels are real parts, then imaginary.

    A single complex channel is broadcast.
    """
    (a, b), (c, d) = first.chunk(2, dim=1), second.chunk(2, dim=1)
    parts = (a * c + b * d, b * c - a * d) if conjugate else (a * c - b * d, b * c + a * d)
    return torch.cat(parts, dim=1)


def propagate(matrix: Tensor, pair: Tensor) -> Tensor:
    """Apply the block `matrix` along both axes, and transpose the images."""
    count, size, window = len(pair), pair.shape[-1], matrix.shape[1] // 2
    half = (matrix @ pair.reshape(count, 2 * size, size)).view(count, 2, window, size)
    return (matrix @ half.transpose(2, 3).reshape(count, 2 * size, window)).view(
        count, 2, window, window
    )


def resize_images(images: Tensor, size: int) -> Tensor:
    """Resize the square last axes of real `images` bicubically."""
    if images.shape[-1] == size:
        return images
    return apply_separable(get_resizing(images.shape[-1], size, images.device), images)


@lru_cache(32)
def get_resizing(source: int, target: int, device: torch.device) -> Tensor:
    """Return bicubic resizing along one axis, as a (target, source) matrix."""
    with torch.inference_mode(False):  # training may use the cached tensor
        identity = torch.eye(source)[None, None]
        shape, shrinks = (target, source), target < source
        return F.interpolate(identity, shape, mode="bicubic", antialias=shrinks)[0, 0].to(device)


def create_optics(pupil: Tensor, defocus_rad: float, size: int, window: int) -> GridOptics:
    """Return the optics of one complex (object_px, object_px) `pupil`.

    `defocus_rad` is the kernel's positive phase at the middle of the aperture's edge.
    """
    object_px, device = len(pupil), pupil.device
    x = create_coordinates(object_px).to(device)
    cycles = (torch.arange(window, device=device) - window // 2) / 2
    angles = defocus_rad * x**2 - math.pi * cycles[:, None] * x
    upsampling = get_resizing(size, object_px, device) / (math.sqrt(2) * object_px)
    real, imaginary = angles.cos() @ upsampling, angles.sin() @ upsampling
    transform = torch.cat([torch.cat([real, -imaginary], 1), torch.cat([imaginary, real], 1)])
    beam = F.adaptive_avg_pool2d(pupil.abs()[None, None], size)
    beam /= beam.square().mean().sqrt()
    unmodulated = pupil.sgn() * to_phasor(-defocus_rad * (x[:, None] ** 2 + x**2))
    x = create_coordinates(size).to(device)
    scalars = x.new_tensor([math.log(defocus_rad / PAPER_DEFOCUS_RAD), 2 * size / object_px - 1])
    conditions = torch.broadcast_tensors(beam - 1, x[:, None], x, *scalars.clamp(-1, 1.3))
    zero_order = resize_images(to_pair(unmodulated[None, None]), size)
    return GridOptics(transform[None], beam, zero_order, torch.cat(conditions, dim=1))


def create_data(samples: FrameSamples) -> GridData:
    """Normalise `samples`, and add the pedestal that keeps noise from dominating dark ones."""
    pedestal = PEDESTAL_DEVIATIONS * samples.noise
    energy = samples.intensity.sum(OBJECT_AXES, keepdim=True).maximum(50 * pedestal)
    pedestal, min_ratio = pedestal / energy, samples.is_lower_bound.mT.float().contiguous() - 1
    intensity = (samples.intensity.mT / energy).maximum(-0.7 * pedestal).contiguous()
    levels = [-min_ratio.mean(OBJECT_AXES, keepdim=True) - 0.5, 0.4 * (pedestal.log() + 12)]
    pedestal = pedestal + 0.01 * intensity.clamp(min=0)
    return GridData((intensity + pedestal).sqrt(), pedestal, min_ratio, torch.cat(levels, dim=1))
