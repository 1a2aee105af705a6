"""The compute device, and control flow that never waits for it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor

from models.common.errors import InputError

CPU = torch.device("cpu")


def resolve_device(name: str | None = None) -> torch.device:
    """Return the device `cpu`, `cuda` or `cuda:N`; by default the GPU if there is one."""
    if name == "cpu" or (name is None and not torch.cuda.is_available()):
        return CPU
    names = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if names and name in (None, "cuda"):
        return torch.device("cuda", torch.cuda.current_device())
    if name not in names:
        remedy = "" if names else " To use an NVIDIA GPU, see 'CUDA' in docs/installing.md."
        raise InputError(f"`device` must be {' or '.join(['cpu', *names])}, got {name!r}.{remedy}")
    return torch.device(name)


def get_device_name(device: torch.device) -> str:
    """Return "CPU", or the GPU's product name."""
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"


def use_mixed_precision(device: torch.device) -> AbstractContextManager[object]:
    """Return a context that computes in bfloat16 if `device` supports it natively."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_avx512 = device == CPU and torch.backends.cpu.get_cpu_capability() == "AVX512"
        is_native = has_avx512 and torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16) if is_native else nullcontext()


@contextmanager
def use_one_thread() -> Iterator[None]:
    """Keep PyTorch's small operations off the cores that OpenVINO's threads still hold.

    A thread that first uses PyTorch meanwhile inherits the limit, unless it sets its own.
    """
    count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(count)


def is_known_true(flags: Tensor) -> bool:
    """Return whether all `flags` are true; False on a GPU, where reading them would synchronise."""
    return flags.is_cpu and bool(flags.numpy().all())


class Convergence:
    """Per-object early stopping without host synchronisation.

    A GPU runs behind the host, so a loop ends a few iterations late. Converged objects are
    frozen, which makes the result independent of that delay and of the rest of the batch.
    """

    def __init__(self, objects: Tensor) -> None:
        self.mask = objects.new_zeros(len(objects), 1, 1, 1, dtype=torch.bool)
        """True for the objects that have converged."""
        self._all_converged = torch.zeros((), dtype=torch.bool, pin_memory=objects.is_cuda)

    def freeze(self, previous: Tensor, updated: Tensor) -> Tensor:
        """Return `updated`, with `previous` in place of converged objects."""
        is_unaffected = self.mask.is_cpu and not self.mask.numpy().any()
        return updated if is_unaffected else torch.where(self.mask, previous, updated)

    def update(self, has_converged: Tensor) -> bool:
        """Record the flags (objects, 1, 1, 1); return True once the host sees them all set."""
        self.mask = self.mask | has_converged
        return is_known_true(self._all_converged.copy_(self.mask.all(), non_blocking=True))
