"""The result of every reconstruction method."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

NOISE_MARGIN = 1.3
"""Noise accounts for a misfit of up to this multiple of its estimate."""
MAX_MISFIT = 0.55
"""The misfit of unrelated speckle, which no noise level accounts for."""
DOUBTFUL_MARGIN = 1.5
"""Up to this multiple of the tolerance, a result is doubtful rather than wrong."""

Verdict = Literal["good", "doubtful", "wrong"]


class FitQuality(NamedTuple):
    """How well a reconstruction reproduces its frames."""

    misfit: float
    """The relative residual of `DataFidelity.compute_misfit`."""
    unexplained: float = math.inf
    """The part of the residual that noise does not account for."""
    tolerance: float = 0.0
    """The unexplained residual that errors of the forward model may cause."""
    cause: str = "Check the geometry and the dark level."
    """The likeliest cause and its remedy, should the result not fit."""

    @classmethod
    def from_noise(cls, misfit: float, noise: float, tolerance: float) -> Self:
        """Subtract in quadrature the misfit `noise` that the true object would have."""
        return cls(misfit, math.sqrt(max(misfit**2 - (NOISE_MARGIN * noise) ** 2, 0)), tolerance)

    @property
    def fits(self) -> bool:
        """Whether the residual is within tolerance."""
        return self.verdict == "good"

    @property
    def verdict(self) -> Verdict:
        """Good within tolerance, doubtful a little above it, and else wrong."""
        if not (self.misfit <= MAX_MISFIT and self.unexplained <= DOUBTFUL_MARGIN * self.tolerance):
            return "wrong"
        return "good" if self.unexplained <= self.tolerance else "doubtful"


@dataclass(frozen=True, eq=False)
class ReconstructionResult:
    """One reconstructed object."""

    amplitude: NDArray[np.float32]
    """(rows, columns)."""
    phase: NDArray[np.float32]
    """(rows, columns), in radians."""
    assess_fit: Callable[[], FitQuality] = field(repr=False)
    """Evaluated on first use: it costs SiSPRNet as much as the reconstruction."""
    runtime: str = ""
    """The processor and the library that computed the result."""
    knows_global_phase: bool = False
    """No frame shows the piston, but a network can learn it from its objects' background."""
    iteration_count: int = 0
    settings: dict[str, Any] = field(default_factory=dict)
    """The options, and the values that the solver chose; serialisable as JSON."""
    extras: dict[str, NDArray[Any]] = field(default_factory=dict)
    """Other recovered arrays, such as a support or a pupil."""

    @classmethod
    def from_field(cls, complex_field: Tensor, quality: FitQuality, **values: Any) -> Self:
        """Create a result from a real or complex (rows, columns) tensor on any device."""
        amplitude, phase = complex_field.abs().cpu().numpy(), complex_field.angle().cpu().numpy()
        return cls(amplitude, phase, lambda: quality, **values)

    @property
    def misfit(self) -> float:
        """The norm of the error in the frames' amplitudes, over the norm of those amplitudes."""
        return self._quality.misfit

    @property
    def fits(self) -> bool:
        """Whether noise and the forward model's tolerance account for the residual."""
        return self._quality.fits

    @property
    def verdict(self) -> Verdict:
        """`good` if the result fits, else `doubtful` or `wrong`."""
        return self._quality.verdict

    @property
    def advice(self) -> str:
        """The likeliest cause and its remedy if the result does not fit, else empty."""
        return "" if self.fits else self._quality.cause

    @cached_property
    def _quality(self) -> FitQuality:
        return self.assess_fit()
