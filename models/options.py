"""The options of every reconstruction method."""

from os import fspath
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from models.common.settings import Settings
from models.optics.led_orientation import LedOrientation

Method = Literal["auto", "sisprnet", "unrolled", "lpr", "ap", "hio"]
NameOrPath = Annotated[str, BeforeValidator(lambda v: fspath(v) if hasattr(v, "__fspath__") else v)]

METHODS_BY_OPTION: dict[str, tuple[Method, ...]] = {
    "refine": ("sisprnet",),
    "weights": ("sisprnet", "unrolled"),
    "real": ("lpr", "ap", "hio"),
    "denoiser": ("lpr",),
}
"""The methods that use each option."""


class SolverOptions(Settings):
    """How to reconstruct. An option that `method` would ignore is an error."""

    method: Method | None = None
    """By default `auto`: the network that suits defocused frames, and LPR for all others."""
    refine: bool = False
    """Fit SiSPRNet's output to the frame."""
    weights: NameOrPath | None = None
    """A file, `fashion-mnist`, `general` or `unrolled`."""
    real: bool = False
    """The object is real and non-negative."""
    denoiser: NameOrPath | None = None
    """`ffdnet`, which is the default, `tv`, or a file of FFDNet weights."""
    seed: int | None = Field(None, ge=0, lt=2**63)
    """For CDI's random starts; 0 by default."""
    led_orientation: LedOrientation | None = None
    """FPM: the transform of the LED table; by default the profile's, or else it is searched."""
    device: str | None = None
    """`cpu`, `cuda` or `cuda:N`; by default the GPU if there is one."""

    @model_validator(mode="after")
    def _reject_unused_options(self) -> Self:
        for name, methods in METHODS_BY_OPTION.items():
            is_set = getattr(self, name) is not type(self).model_fields[name].default
            if is_set and self.method not in (None, "auto", *methods):
                raise ValueError(f"`{name}` applies to {', '.join(methods)}, not to {self.method}")
        return self

    @property
    def title(self) -> str:
        """The method's name in results and tables, such as `sisprnet+refine`."""
        return f"{self.method}{'+refine' * self.refine}"
