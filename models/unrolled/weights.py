"""The unrolled network's weights. They suit any bench, so their card holds no geometry."""

from os import PathLike
from pathlib import Path
from typing import Literal

import torch
from pydantic import Field, JsonValue

from models.common.errors import InputError
from models.common.settings import Settings
from models.common.weights_file import assign_weights, read_weights
from models.unrolled.network import UnrolledNetwork

SHIPPED_PATH = Path(__file__).with_name("unrolled.safetensors")


class UnrolledCard(Settings):
    """Stored with the weights."""

    format_version: Literal[1] = 1
    architecture: Literal["unrolled"] = "unrolled"
    trained_on: str
    recipe: dict[str, JsonValue] = Field(default_factory=dict)


def resolve_unrolled_path(name: str | PathLike[str] | None) -> Path:
    """Return the file `name`; by default, and for `unrolled`, the shipped weights."""
    return SHIPPED_PATH if name in (None, "unrolled") else Path(str(name))


def load_unrolled_weights(path: Path) -> tuple[UnrolledNetwork, UnrolledCard]:
    """Read a file that `labapp train --preset unrolled` wrote."""
    tensors, stored_card = read_weights(path)
    if stored_card.get("architecture") != "unrolled":
        raise InputError(f"{path} holds weights for SiSPRNet, not for the unrolled network.")
    card = UnrolledCard.parse(stored_card, str(path))
    with torch.random.fork_rng(devices=[]):
        network = UnrolledNetwork()
    assign_weights(network, tensors, path, "the unrolled network")
    return network, card
