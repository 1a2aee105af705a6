"""Training checkpoints. Only rank 0 reads and writes them."""

import io
import json
import logging
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from models.common.distributed import broadcast_from_rank_zero, get_rank
from models.common.errors import InputError

JOB_FILE = "job.json"

logger = logging.getLogger(__name__)


def save_checkpoint(path: Path, state: dict[str, Any], job: dict[str, str]) -> None:
    """Write `state`, and `job` beside it. A failed write keeps the previous checkpoint."""
    if get_rank() != 0:
        return
    torch.save(state, content := io.BytesIO())
    temporary_path = path.with_name("part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_name(JOB_FILE).write_text(json.dumps(job), "utf-8")
        with temporary_path.open("wb") as file:
            file.write(content.getbuffer())
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        message = "Writing a checkpoint to %s failed (%s). Training continues; check that disk."
        logger.warning(message, path.parent, error.strerror)
        with suppress(OSError):
            temporary_path.unlink()


def load_checkpoint(path: Path, step_count: int) -> dict[str, Any]:
    """Return the state saved by a stage of `step_count` steps, or {} if there is none."""
    state = {}
    if get_rank() == 0 and path.exists():
        with translate_checkpoint_errors(path):
            content = path.read_bytes()
            if zipfile.ZipFile(io.BytesIO(content)).testzip():  # PyTorch ignores the CRCs
                raise ValueError("CRC mismatch")
            state = torch.load(io.BytesIO(content), "cpu", weights_only=True)
            if state["done"] not in range(1, step_count + 1):
                raise ValueError("step count out of range")
    return broadcast_from_rank_zero(state)


@contextmanager
def translate_checkpoint_errors(path: Path) -> Iterator[None]:
    """Turn any error into an `InputError` with the remedy."""
    try:
        yield
    except Exception as error:  # zipfile and PyTorch raise many kinds for a damaged file
        raise InputError(
            f"The checkpoint {path.name} is damaged or unreadable. Delete the directory "
            f"{path.parent} to train from the start."
        ) from error
