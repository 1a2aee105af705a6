"""The networks for defocused frames, and the choice between them."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from models.common.errors import InputError
from models.common.metrics import remove_global_phase
from models.common.progress import ProgressCallback
from models.common.weights_file import read_card
from models.lpr.slm import reconstruct_slm
from models.lpr.solver import StagedSolver
from models.measurement import Array, Measurement
from models.optics.conditions import ImagingConditions
from models.optics.legendre import count_terms, get_basis
from models.options import Method, SolverOptions
from models.result import ReconstructionResult
from models.sisprnet.card import ModelCard
from models.sisprnet.reconstructor import SisprNetReconstructor, load_reconstructor
from models.sisprnet.weights import resolve_weights_path
from models.unrolled.reconstructor import UnrolledReconstructor, load_unrolled
from models.unrolled.search import LiveState, Starts

NETWORK_METHODS = "auto", "sisprnet", "unrolled"
TYPICAL_MISFIT = 0.06
"""Above it, the bench has errors, about half of which a fitted object absorbs."""
MAX_DISAGREEMENT = 0.4
"""The RMS difference of two results, over the standard deviation of the phase."""
Outcome = ReconstructionResult | InputError


def get_weights_method(weights: str) -> Method:
    """Return the method that the shipped weights or the file `weights` belong to."""
    card = {"architecture": weights} if weights == "unrolled" else None
    card = card or read_card(resolve_weights_path(weights))
    return "unrolled" if card.get("architecture") == "unrolled" else "sisprnet"


def load_card(weights: str | None) -> ModelCard:
    """Return the card of SiSPRNet's `weights`; for any others, that of its default weights."""
    is_own = weights and get_weights_method(weights) == "sisprnet"
    path = resolve_weights_path(weights if is_own else None)
    return ModelCard.parse(read_card(path), str(path))


def select_network(options: SolverOptions, conditions: ImagingConditions) -> Method:
    """Return the method for these objects, or `auto` if only their residuals can tell."""
    if options.weights:
        return get_weights_method(options.weights)
    card = load_card(None)
    if (
        not card.suits_optics(conditions)
        or (is_trained := card.is_trained_for(conditions)) is False
    ):
        return "unrolled"
    return "sisprnet" if is_trained or options.refine else "auto"


@dataclass(frozen=True)
class Networks:
    """The loaded weights of one of `NETWORK_METHODS`."""

    sisprnet: SisprNetReconstructor | None
    unrolled: UnrolledReconstructor | None

    @classmethod
    def from_options(cls, options: SolverOptions) -> Self:
        """Load the current version of the weights."""
        return cls(
            None if options.method == "unrolled" else load_reconstructor(options),
            None if options.method == "sisprnet" else load_unrolled(options),
        )

    def load_runtime(self, conditions: ImagingConditions) -> str:
        """Compile what frames of `conditions` need; return the runtime's name."""
        if self.unrolled:
            return self.unrolled.load_runtime(conditions)
        assert self.sisprnet
        return self.sisprnet.runtime

    def reconstruct_batch(
        self,
        measurement: Measurement[ImagingConditions],
        options: SolverOptions,
        on_progress: ProgressCallback,
        live: LiveState | None,
    ) -> list[Outcome]:
        """With both networks, each object gets the result of lower residual."""
        if not self.unrolled:
            assert self.sisprnet
            return self.sisprnet.reconstruct_batch(measurement, options)
        results = []
        for index in range(len(measurement)):  # each object needs its own iterations
            single = measurement.select_objects([index])
            direct = self._try_sisprnet(single, options)
            starts = Starts(
                direct.phase if direct else None, partial(_run_lpr, single, options, on_progress)
            )
            result = self.unrolled.reconstruct_object(single, options, starts, on_progress, live)
            results.append(_select_result(direct, result) if direct else result)
        return results

    def _try_sisprnet(
        self, measurement: Measurement[ImagingConditions], options: SolverOptions
    ) -> ReconstructionResult | None:
        """Return SiSPRNet's result for one object, unless it is wrong or there is none."""
        with suppress(InputError):  # the frame may be smaller than its input
            if self.sisprnet:
                options = options.updated(method="sisprnet")
                [result] = self.sisprnet.reconstruct_batch(measurement, options)
                if not isinstance(result, InputError) and result.verdict != "wrong":
                    return result
        return None


def _run_lpr(
    measurement: Measurement[ImagingConditions],
    options: SolverOptions,
    on_progress: ProgressCallback,
) -> Array | None:
    """Its search is slow, but escapes other local minima than the unrolled network's."""
    lpr = SolverOptions(method="lpr", denoiser="tv", device=options.device)
    solver = StagedSolver(lpr, lambda progress: on_progress(replace(progress, preview=None)))
    [result] = reconstruct_slm(measurement, solver)
    return None if isinstance(result, InputError) else result.phase


def _select_result(direct: ReconstructionResult, unrolled: Outcome) -> Outcome:
    """Return the result of lower misfit, allowing for the unrolled network's having minimised it.

    If the two agree, the object is like SiSPRNet's training images, whose piston and tilt it knows.
    """
    if isinstance(unrolled, InputError):
        return direct
    if direct.misfit < unrolled.misfit + max(unrolled.misfit - TYPICAL_MISFIT, 0):
        return direct
    mask = unrolled.amplitude > 0
    phase = remove_global_phase(unrolled.phase, direct.phase, mask)
    if unrolled.misfit > TYPICAL_MISFIT:  # such a bench's pointing tilts a fitted object too
        planes = get_basis(len(phase))[: count_terms(1)].numpy()
        weights = np.linalg.lstsq(planes[:, mask].T, (phase - direct.phase)[mask])[0]
        phase = phase - np.tensordot(weights, planes, 1)
    phase = np.where(mask, phase, 0)
    agrees = (phase - direct.phase).std(where=mask) < MAX_DISAGREEMENT * phase.std(where=mask)
    knows_piston = bool(agrees) and direct.knows_global_phase
    return replace(unrolled, phase=phase, knows_global_phase=knows_piston)
