"""SiSPRNet's weights."""

from os import PathLike
from pathlib import Path

import torch

from models.common.errors import InputError
from models.common.weights_file import assign_weights, read_weights
from models.sisprnet.card import ModelCard
from models.sisprnet.compact import CompactSisprNet
from models.sisprnet.original import OriginalSisprNet

SHIPPED_WEIGHTS = {
    name: Path(__file__).with_name(f"{name}.safetensors") for name in ("fashion-mnist", "general")
}

Network = CompactSisprNet | OriginalSisprNet


def build_network(card: ModelCard) -> Network:
    """Return an untrained network."""
    return CompactSisprNet(card) if card.architecture == "compact" else OriginalSisprNet()


def resolve_weights_path(name: str | PathLike[str] | None) -> Path:
    """Return the file `name`, or shipped weights by name; by default `fashion-mnist`."""
    name = name or "fashion-mnist"
    return SHIPPED_WEIGHTS.get(str(name)) or Path(name)


def load_weights(path: Path) -> tuple[Network, ModelCard]:
    """Read a weights file, or a PyTorch checkpoint with the key names of SiSPRNet's authors."""
    tensors, stored_card = read_weights(path)
    if stored_card.get("architecture") == "unrolled":
        raise InputError(f"{path} holds weights for the unrolled network, not for SiSPRNet.")
    card = ModelCard.parse(stored_card, str(path))
    with torch.random.fork_rng(devices=[]):
        network = build_network(card)
    assign_weights(network, tensors, path, f"the {card.architecture} SiSPRNet")
    return network, card
