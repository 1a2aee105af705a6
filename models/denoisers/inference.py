"""Loading denoisers, and applying them to real or complex objects of any size."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import product
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from safetensors.torch import load as load_safetensors
from torch import Tensor

from models.common.device import is_known_true, use_mixed_precision
from models.common.errors import InputError
from models.common.memory import split_batch
from models.common.tensors import OBJECT_AXES
from models.denoisers.ffdnet import FfdNet
from models.denoisers.tv import denoise_tv

Denoiser = Callable[[Tensor, Tensor], Tensor]
"""Removes white noise from real images (batch, channels, rows, columns) of any scale, given its
standard deviation (batch, 1, 1, 1)."""

SHIPPED_WEIGHTS = Path(__file__).with_name("ffdnet.safetensors")
MAX_FILE_BYTES = 100_000_000
TILE_PX, HALO_PX = 512, 16
MIN_NOISE_FRACTION = 0.02
"""Of the images' standard deviation. Below FFDNet's training range, total variation is used."""


def load_denoiser(name: str, device: torch.device) -> Denoiser:
    """Return the denoiser `tv`, `ffdnet`, or FFDNet with the weights in the file `name`."""
    if name == "tv":
        return denoise_tv
    path = SHIPPED_WEIGHTS if name == "ffdnet" else Path(name)
    if not path.is_file():
        raise InputError(
            f"`denoiser` must be ffdnet, tv or a weights file; there is no file {path}."
        )
    return partial(_denoise_ffdnet, _load_ffdnet(path, path.stat().st_mtime_ns, device))


def denoise_objects(denoiser: Denoiser, objects: Tensor, sigma: Tensor) -> Tensor:
    """Denoise (batch, 1, rows, columns) objects; complex ones as real and imaginary parts."""
    if not objects.is_complex():
        return denoiser(objects, sigma)
    return torch.complex(*denoiser(torch.cat([objects.real, objects.imag], 1), sigma).chunk(2, 1))


@lru_cache(4)
def _load_ffdnet(path: Path, _modified_ns: int, device: torch.device) -> FfdNet:
    network = FfdNet()
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise OSError("too large")
        network.load_state_dict(load_safetensors(path.read_bytes()))
    except (SafetensorError, OSError, RuntimeError) as error:
        raise InputError(
            f"{path} is damaged, or holds no FFDNet weights. Make them with labapp train-denoiser."
        ) from error
    if not all(parameter.isfinite().all() for parameter in network.parameters()):
        raise InputError(f"{path} holds weights that are not finite numbers.")
    return network.to(device).requires_grad_(False)


def _denoise_ffdnet(network: FfdNet, images: Tensor, sigma: Tensor) -> Tensor:
    is_faint = sigma <= MIN_NOISE_FRACTION * images.std(OBJECT_AXES, keepdim=True)
    if is_known_true(is_faint):
        return denoise_tv(images, sigma)
    noise = _predict_noise(network, (images / sigma).flatten(0, 1)).view(images.shape)
    denoised = noise.mul_(-sigma).add_(images)
    if is_known_true(~is_faint):
        return denoised
    return torch.where(is_faint, denoise_tv(images, sigma), denoised)


def _predict_noise(network: FfdNet, images: Tensor) -> Tensor:
    """Run in tiles, so that the features' memory does not grow with the images."""
    noise, (rows, columns) = torch.empty_like(images), images.shape[1:]
    for chunk in split_batch(len(images), min(rows * columns, TILE_PX**2), images.device):
        for (y, padded_y), (x, padded_x) in product(_list_spans(rows), _list_spans(columns)):
            tile = images[chunk, None, padded_y, padded_x]
            tile = F.pad(tile, (0, tile.shape[3] % 2, 0, tile.shape[2] % 2), "replicate")
            with use_mixed_precision(images.device):
                tile = network(tile)[:, 0, y.start - padded_y.start :, x.start - padded_x.start :]
            noise[chunk, y, x] = tile[:, : y.stop - y.start, : x.stop - x.start]
    return noise


def _list_spans(length: int) -> Iterator[tuple[slice, slice]]:
    """Yield nearly equal tiles along one axis, without and with halo. They start on even pixels."""
    tile_count = -(-length // TILE_PX)
    size = 2 * -(-length // (2 * tile_count))
    for start in range(0, length, size):
        stop = min(start + size, length)
        yield slice(start, stop), slice(max(start - HALO_PX, 0), stop + HALO_PX)
