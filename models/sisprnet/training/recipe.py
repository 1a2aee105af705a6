"""Training hyperparameters. The defaults made the shipped Fashion-MNIST weights."""

from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from models.common.distributed import get_rank
from models.common.settings import Settings
from models.sisprnet.card import DEFAULT_CROP_PX

Preset = Literal["compact", "general", "paper", "unrolled"]
STEP_COUNT, FINE_TUNING_STEP_COUNT = 18_000, 1_200


class Recipe(Settings):
    preset: Preset = "compact"
    """`general` is `compact` for objects with no background, whose global phase cannot be known."""
    steps: int | None = Field(None, ge=1)
    """For the MLP, and a sixth as many for the UR blocks; or in all, for the paper's recipe."""
    batch: int = Field(512, ge=1, le=8192)
    """For the MLP, and a 64th as many for the UR blocks. Or for the unrolled network's first
    cell, by default 12. A GPU allows more."""
    crop_px: int = DEFAULT_CROP_PX
    """The side of the frame's centre that is the network's input."""
    seed: int = Field(0, ge=0)

    @model_validator(mode="after")
    def _validate_batch(self) -> Self:
        if self.preset == "paper" and "batch" in self.model_fields_set:
            raise ValueError("the preset paper fixes its batch size; omit `batch`")
        if self.preset != "unrolled" and self.batch % 64:
            raise ValueError(f"`batch` must be a multiple of 64, got {self.batch}")
        return self

    def create_rng(self, stream: int, step: int, is_shared: bool = False) -> np.random.Generator:
        """Return the generator of one step; each process has its own unless `is_shared`."""
        process = [] if is_shared or not get_rank() else [get_rank()]
        return np.random.default_rng([self.seed, stream, step, *process])
