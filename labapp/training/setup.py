"""What `train` needs of a network's training."""

from collections.abc import Callable
from dataclasses import dataclass, field

from torch import nn

from models.common.settings import Settings
from models.common.training_loop import TrainingContext


@dataclass(frozen=True)
class TrainingSetup:
    """A network on its device, with the means to train and to validate it."""

    network: nn.Module
    card: Settings
    is_tuning: bool
    """Whether the network is pretrained."""
    train_network: Callable[[TrainingContext], None]
    compute_validation_psnr_db: Callable[[], float]
    validation_count: int
    digests: dict[str, str]
    """Of each input that checkpoints depend on, by its name in messages."""
    excluded: dict[int, str] = field(default_factory=dict)
