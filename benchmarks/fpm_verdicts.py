"""How often FPM repairs a fault, and how often `fits` is true to the result.

python -m benchmarks.fpm_verdicts [--count CASES_PER_FAULT] [--seed FIRST_SEED] [--verbose]
"""

import argparse
from collections import Counter
from itertools import product

import numpy as np

from benchmarks.fpm_cases import FAULTS, FULL_SCALE, Case, correlate_with_object, simulate_case
from models.lpr.fpm.frames import FpmMeasurement
from models.measurement import Measurement
from models.optics.microscope import FpmGeometry
from models.options import SolverOptions
from models.result import ReconstructionResult
from models.solve import solve_single

MIN_CORRELATION, HIGH_CORRELATION = 0.7, 0.9
TABLE_FAULTS = "orientation", "frame-order", "shuffled-frames", "dropped-frame", "array-rotation"
"""With any other fault, the stated orientation and order are right."""


def create_measurement(case: Case) -> FpmMeasurement:
    """Return what the owner of `case` knows about it."""
    geometry = FpmGeometry(case.led_na, case.wavelength_m, case.na, case.pixel_m)
    return Measurement(case.frames[None], geometry, full_scale=FULL_SCALE, valid=case.valid)


def score_result(case: Case, result: ReconstructionResult) -> tuple[float, bool]:
    """Return the lower correlation of amplitude and phase, and whether the phase is inverted.

    The conjugate object counts as the object only if the result warns that it may be that.
    """
    amplitude, phase = correlate_with_object(case, result.amplitude, result.phase)
    is_inverted = phase < 0 and result.settings["led_sign_source"] in ("sample", "assumed")
    return float(min(amplitude, -phase if is_inverted else phase)), bool(is_inverted)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=6)
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--verbose", action="store_true", help="print every case")
    arguments = parser.parse_args()
    rows, signs, replaced = [], Counter(), []
    for seed, (_, fault) in enumerate(product(range(arguments.count), FAULTS), arguments.seed):
        case = simulate_case(fault, seed)
        result = solve_single(create_measurement(case), SolverOptions())
        (correlation, is_inverted), settings = score_result(case, result), result.settings
        rows.append((fault, correlation, result.fits))
        signs[settings["led_sign_source"], is_inverted] += 1
        table = settings["led_orientation"], settings["frame_order"]
        if not fault.startswith(TABLE_FAULTS):
            replaced.append(table != ("identity", "given"))
        if arguments.verbose:
            scores = f"{correlation:.2f} {settings['unexplained']:.2f} {result.verdict}"
            print(seed, fault, scores, *table, result.advice[:45], flush=True)

    faults, correlations, fits = map(np.array, zip(*rows, strict=True))
    is_right = correlations >= MIN_CORRELATION
    for fault in FAULTS:
        cases = faults == fault
        print(
            f"{fault:30} right {is_right[cases].sum()}, fit {fits[cases].sum()} of {cases.sum()}, "
            f"median correlation {np.median(correlations[cases]):.2f}"
        )
    for name, cases in (
        (f"wrong, under {MIN_CORRELATION}", ~is_right),
        (f"right, from {MIN_CORRELATION}", is_right),
        (f"right, from {HIGH_CORRELATION}", correlations >= HIGH_CORRELATION),
    ):
        print(f"{name}: {fits[cases].sum()} of {cases.sum()} fit")
    print(f"right orientations and orders replaced: {sum(replaced)} of {len(replaced)}")
    for source in ("sample", "assumed"):
        print(f"sign {source}: {signs[source, False]} right, {signs[source, True]} inverted")


if __name__ == "__main__":
    main()
