"""Batch sizes and memory limits."""

from functools import cache

import psutil
import torch

from models.common.errors import InputError

CPU_BATCH_PIXELS = 140_000
"""Larger batches fall out of the CPU's cache."""
MAX_GPU_BATCH_PIXELS, GPU_BYTES_PER_PIXEL = 2**25, 400


def get_batch_size(item_pixels: int, device: torch.device) -> int:
    """Return how many items of `item_pixels` each `device` should process at once."""
    return max(1, _get_batch_pixels(device) // item_pixels)


def split_batch(count: int, item_pixels: int, device: torch.device) -> list[slice]:
    """Split `count` items of `item_pixels` each into nearly equal chunks that suit `device`."""
    chunk_count = -(-count // get_batch_size(item_pixels, device))
    return [
        slice(count * index // chunk_count, count * (index + 1) // chunk_count)
        for index in range(chunk_count)
    ]


def require_memory(required_bytes: float, device: torch.device) -> None:
    """Raise `InputError` unless `device` has `required_bytes` free."""
    if required_bytes > (free_bytes := _get_free_bytes(device)):
        raise InputError(
            f"This reconstruction needs about {required_bytes / 1e9:.1f} GB of "
            f"{'GPU ' * (device.type == 'cuda')}memory, but {free_bytes / 1e9:.1f} GB are free. "
            "Use fewer or smaller frames."
        )


@cache
def _get_batch_pixels(device: torch.device) -> int:
    if device.type != "cuda":
        return CPU_BATCH_PIXELS
    return min(MAX_GPU_BATCH_PIXELS, _get_free_bytes(device) // GPU_BYTES_PER_PIXEL)


def _get_free_bytes(device: torch.device) -> int:
    if device.type != "cuda":
        return psutil.virtual_memory().available
    cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached_bytes
