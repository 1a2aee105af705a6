"""How often CDI's `fits` is true to the result, and how well unstated values are estimated.

python -m benchmarks.cdi_verdict [--seed N] [--count N] [FLAW ...]
"""

import argparse
import time
from typing import NamedTuple

import numpy as np

from benchmarks.cdi_simulation import (
    OBJECT_TYPES,
    SEVERE_FLAWS,
    SOLVABLE_FLAWS,
    CdiCase,
    correlate_fields,
    simulate_case,
)
from models.measurement import CdiGeometry, Measurement
from models.options import SolverOptions
from models.result import ReconstructionResult
from models.solve import solve_single

MIN_CORRELATION = 0.7


class Score(NamedTuple):
    object_type: str
    correlation: float
    fits: bool
    centre_error_px: float
    dark_error_counts: float
    seconds: float


def solve_case(case: CdiCase, **options: object) -> ReconstructionResult:
    """Solve with only the frame, the support and the mask."""
    measurement = Measurement(case.frame[None, None], CdiGeometry(case.support), valid=case.valid)
    return solve_single(measurement, SolverOptions(real=case.is_real, **options))


def score_case(flaws: str, object_type: str, seed: int) -> Score:
    case, started = simulate_case(flaws, object_type, seed), time.process_time()
    result = solve_case(case)
    seconds, settings = time.process_time() - started, result.settings
    score = Score(
        object_type,
        correlate_fields(result.amplitude * np.exp(1j * result.phase), case.truth),
        result.fits,
        abs(settings["centre_px"] - case.centre_px).max(),
        abs(settings["dark_counts"] - case.dark_counts),
        seconds,
    )
    print(
        f"{flaws[:24]:24} {object_type:13} {seed:5} correlation {score.correlation:.3f} "
        f"{result.verdict:8} misfit {result.misfit:.3f} noise {settings['noise']:.3f} "
        f"starts {settings['disagreement']:.3f} centre {score.centre_error_px:.2f} "
        f"defects {settings['defective_pixel_count']} {seconds:.1f} s {result.advice[:36]}",
        flush=True,
    )
    return score


def print_summary(scores: list[Score]) -> None:
    right = [score for score in scores if score.correlation >= MIN_CORRELATION]
    for name, group in (
        ("wrong", [score for score in scores if score.correlation < MIN_CORRELATION]),
        ("right", right),
        ("right, above 0.9", [score for score in right if score.correlation > 0.9]),
    ):
        print(f"{name}: {sum(score.fits for score in group)} of {len(group)} fit")
    for object_type in OBJECT_TYPES:
        if errors := [s.centre_error_px for s in right if s.fits and s.object_type == object_type]:
            print(
                f"centre, {object_type}: median {np.median(errors):.3f}, max {max(errors):.3f} px"
            )
    print(f"dark level: max error {max(score.dark_error_counts for score in scores):.2f} counts")
    print(f"median processor time: {np.median([score.seconds for score in scores]):.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flaws", nargs="*", default=SOLVABLE_FLAWS + SEVERE_FLAWS)
    parser.add_argument("--seed", type=int, default=5000)
    parser.add_argument("--count", type=int, default=4, help="cases for each flaw")
    arguments = parser.parse_args()
    cases = [flaws for flaws in arguments.flaws for _ in range(arguments.count)]
    print_summary(
        [
            score_case(flaws, OBJECT_TYPES[seed % len(OBJECT_TYPES)], seed)
            for seed, flaws in enumerate(cases, arguments.seed)
        ]
    )


if __name__ == "__main__":
    main()
