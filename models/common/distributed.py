"""Training on several GPUs or machines under `torchrun`. In a single process, these are no-ops."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import nn


@contextmanager
def open_process_group() -> Iterator[None]:
    """Join the processes that `torchrun` started."""
    if "RANK" not in os.environ or "MASTER_ADDR" not in os.environ:
        yield
        return
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group()
    try:
        yield
    finally:
        dist.destroy_process_group()


def get_rank() -> int:
    """Return this process's rank. Only rank 0 reads and writes checkpoints and results."""
    return dist.get_rank() if dist.is_initialized() else 0


def broadcast_from_rank_zero[Value](value: Value) -> Value:
    """Return the `value` that rank 0 passed."""
    values = [value]
    if dist.is_initialized():
        dist.broadcast_object_list(values)
    return values[0]


def distribute_module(module: nn.Module) -> nn.Module:
    """Return `module` with its gradients averaged over all processes."""
    return nn.parallel.DistributedDataParallel(module) if dist.is_initialized() else module
