"""The validated inputs of a training."""

from pathlib import Path
from typing import Self

from pydantic import model_validator

from calibration.record import Calibration
from labapp.plan import Plan
from labapp.profile import Profile
from models.common.settings import Settings
from models.optics.geometry import ObjectKind
from models.options import NameOrPath
from models.sisprnet.training.recipe import Recipe


class TrainingJob(Settings):
    """What to train a network on, and how. A value that would have no effect is an error."""

    out: Path
    recipe: Recipe = Recipe()
    dataset: Path | None = None
    """Acquired frames with their objects, in place of simulated ones."""
    weights: NameOrPath | None = None
    """The initial weights; with a dataset, by default the shipped ones that suit it."""
    plan: Plan = Plan(images="fashion-mnist:train")
    """The images, grey levels and lens to simulate."""
    profile: Profile = Profile()
    calibration: Calibration | Path | None = None
    objects: ObjectKind = "phase-only"
    device: str | None = None
    """`cpu`, `cuda` or `cuda:N`; by default the GPU if there is one."""

    @property
    def curves(self) -> Path:
        """The CSV file of the training curves."""
        return self.out.with_suffix(".csv")

    @property
    def is_unrolled(self) -> bool:
        """Whether the job trains the unrolled network, not SiSPRNet."""
        return self.recipe.preset == "unrolled"

    @property
    def images(self) -> str:
        """The source of the simulated objects."""
        has_default = self.is_unrolled and "plan" not in self.model_fields_set
        return "photographs:" if has_default else self.plan.images

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if self.dataset and self.objects != "phase-only":
            raise ValueError("an SLM displays phase-only objects, so a dataset holds no others")
        if self.out.suffix.lower() != ".safetensors":
            raise ValueError("the name of the weights file must end in .safetensors")
        if self.dataset and {"plan", "profile"} & self.model_fields_set:
            raise ValueError("`dataset` brings its own images, grey levels, lens and profile")
        used = {"images", "defocus_focal_mm"}
        used |= {"phase_range"} if self.objects == "phase-only" else set()
        if self.is_unrolled:
            bench = {"dataset", "calibration", "profile", "objects"} & self.model_fields_set
            changed = [key for key in bench if getattr(self, key) not in (None, "phase-only")]
            if unused := sorted({*changed, *self.plan.model_fields_set} - {"images"}):
                raise ValueError(
                    f"`{unused[0]}` has no effect: the unrolled network trains on random benches"
                )
        if unused := sorted(self.plan.model_fields_set - used):
            raise ValueError(f"plan.{unused[0]} has no effect on {self.objects} training")
        return self
