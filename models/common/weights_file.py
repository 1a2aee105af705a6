"""Files of weights with a JSON card. Loading never runs code from the file."""

import io
import json
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load as load_safetensors
from safetensors.torch import save
from torch import Tensor, nn

from models.common.errors import InputError
from models.common.settings import Settings

MAX_FILE_BYTES = 2_000_000_000
_REMEDY = "Restore it from a copy, train it again, or name other weights."


def serialise_weights(network: nn.Module, card: Settings) -> bytes:
    """Return the content of a weights file, in half precision."""
    tensors = {
        name: value.half().cpu().contiguous() for name, value in network.state_dict().items()
    }
    return save(tensors, {"card": card.model_dump_json()})


def read_weights(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the tensors and the card of a safetensors file, or of a plain PyTorch checkpoint."""
    if not path.is_file():
        raise InputError(f"There is no weights file at {path}.")
    try:
        return _read_tensors(path)
    except PermissionError as error:
        raise InputError(f"{path} cannot be opened ({error.strerror}).") from error
    except Exception as error:  # both readers raise many kinds of error for a foreign file
        raise InputError(
            f"{path} is neither a safetensors file nor a PyTorch checkpoint of plain tensors. "
            + _REMEDY
        ) from error


def read_card(path: Path) -> dict[str, Any]:
    """Return the card alone. Each version of a file is read once."""
    return _read_card(path, path.is_file() and path.stat().st_mtime_ns)


@lru_cache(8)
def _read_card(path: Path, _version: int) -> dict[str, Any]:
    return read_weights(path)[1]


def assign_weights(network: nn.Module, tensors: dict[str, Tensor], path: Path, title: str) -> None:
    """Load `tensors` from `path` into `network`, which messages call `title`, for inference."""
    shapes = {name: value.shape for name, value in tensors.items()}
    expected = {name: value.shape for name, value in network.state_dict().items()}
    if mismatched := sorted(name for name, _ in shapes.items() ^ expected.items()):
        raise InputError(
            f"{path} does not hold {title}: "
            f"'{mismatched[0]}' is missing, unexpected or of another shape. {_REMEDY}"
        )
    if not all(value.isfinite().all() for value in tensors.values()):
        raise InputError(f"{path} holds weights that are not finite numbers. {_REMEDY}")
    network.load_state_dict(tensors)
    network.eval().requires_grad_(False)


def _read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError("too large for a weights file")
    content = path.read_bytes()  # the libraries' own readers lock the file, and need UTF-8 names
    if path.suffix.lower() in {".pth", ".pt"}:
        tensors = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        # Checkpoints saved from several GPUs prefix every key.
        return {name.removeprefix("module."): value.float() for name, value in tensors.items()}, {}
    tensors = {name: value.float() for name, value in load_safetensors(content).items()}
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    return tensors, dict(json.loads(header.get("__metadata__", {}).get("card", "{}")))
