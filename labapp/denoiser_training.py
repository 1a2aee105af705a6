"""Training of LPR's denoiser on photographs and synthetic images."""

import time
from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import save
from torch import Tensor

from labapp.images.files import FileImages
from labapp.images.photographs import DEBIAN_DIRECTORIES, find_photographs
from labapp.storage.atomic_write import OutputFile
from models.common.device import resolve_device
from models.common.errors import InputError
from models.common.progress import Progress, ProgressCallback, ignore_progress
from models.denoisers.dead_leaves import draw_dead_leaves
from models.denoisers.training import PATCH_PX, STEP_COUNT, train_ffdnet

LONG_SIDES_PX = (1100, 750, 500, 330)
"""Downscaling a photograph removes its own noise and compression artefacts."""
DEAD_LEAVES_PX = 256


def train_denoiser(
    out: str | PathLike[str],
    directories: Sequence[str | PathLike[str]] = DEBIAN_DIRECTORIES,
    steps: int = STEP_COUNT,
    overwrite: bool = False,
    on_progress: ProgressCallback = ignore_progress,
    device: str | None = None,
) -> float:
    """Train on the JPEG photographs in and below `directories`; return the seconds elapsed."""
    started, target = time.monotonic(), resolve_device(device)
    if steps < 1:
        raise InputError(f"`steps` must be at least 1, got {steps}.")
    output = OutputFile(out, overwrite, directories)
    output.require_space(0)  # the margin holds the weights
    files = find_photographs(map(Path, directories))
    photographs, rng = FileImages(files), np.random.default_rng(0)
    images: list[Tensor] = []
    for index in range(len(files)):
        images += _create_scaled_copies(torch.from_numpy(photographs.read_image(index)))
        images += [torch.from_numpy(draw_dead_leaves(DEAD_LEAVES_PX, rng)) for _ in range(4)]
        on_progress(Progress("preparing images", index + 1, len(files)))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        network = train_ffdnet(images, steps, target, on_progress)
    tensors = {name: value.half().cpu() for name, value in network.state_dict().items()}
    card = {"steps": str(steps), "trained_on": f"{len(files)} photographs and dead leaves"}
    with output.write() as temporary_path:
        temporary_path.write_bytes(save(tensors, card))
    return time.monotonic() - started


def _create_scaled_copies(image: Tensor) -> Iterator[Tensor]:
    for side in LONG_SIDES_PX:
        size = [round(length * side / max(image.shape)) for length in image.shape]
        if side <= max(image.shape) and min(size) >= 2 * PATCH_PX:
            yield F.interpolate(image[None, None], size, mode="bicubic", antialias=True)[0, 0]
