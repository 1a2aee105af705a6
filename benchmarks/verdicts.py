"""How often `fits` is true to the result: `python -m benchmarks.verdicts PHOTOGRAPHS`.

Every method for defocused frames runs on mixed objects, on ideal, imperfect and misdescribed
benches. A wrong result is under 3 dB better than a flat phase, and a right one over 10 dB.
"""

import argparse
import math
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import objects
from benchmarks.flawed_benches import PROFILE, acquire_once, calibrate_bench, draw_profile
from labapp import Bench, InputError, Plan
from labapp.reconstruction.evaluation import parse_methods
from labapp.storage.labelled_frames import open_labelled_frames
from models.common.metrics import compute_psnr_db, remove_global_phase
from models.measurement import Measurement
from models.optics.geometry import FULL_RANGE
from models.solve import solve_single

STRIDES = {"unrolled": 1, "sisprnet": 1, "sisprnet+refine": 2, "ap": 8, "hio": 8, "lpr": 12}
"""The slow methods take every n-th object."""
FASHION_COUNT, MAX_FRAME_PX = 6, 512


def save_objects(photographs: Path, path: Path, rng: np.random.Generator) -> str:
    """Write two objects of each synthetic kind, and six photographs at random swings."""
    phases = [draw(rng) for draw in [*objects.KINDS.values(), objects.draw_speckle] * 2]
    images = objects.read_photographs(photographs, math.tau)
    phases += [images[i] * rng.choice([0.4, 0.75, 1]) for i in rng.permutation(len(images))[:6]]
    return objects.save_phases(phases, path)


def acquire_bench(seed: int, photographs: Path, directory: Path) -> Iterator[tuple[str, Path]]:
    """Yield the title and the path of each dataset for `seed`. Odd ones have random optics."""
    rng = np.random.default_rng(seed)
    profile = draw_profile(seed)[0] if seed % 2 else PROFILE
    profile = profile.updated(slm=profile.slm.updated(settle_s=PROFILE.slm.settle_s))
    for title, flaws in ("ideal", None), ("uncalibrated", seed), ("calibrated", seed):
        with Bench(profile, simulate=True, flaws=flaws, calibration="none") as bench:
            if title == "calibrated":
                calibrate_bench(bench, directory / f"{seed}-calibration.h5")
            images = save_objects(photographs, directory / f"{seed}-{title}.npy", rng)
            plans = Plan(images=images, phase_range=FULL_RANGE), Plan(count=FASHION_COUNT)
            for index, plan in enumerate(plans):
                yield title, acquire_once(bench, plan, directory / f"{seed}-{title}-{index}.h5")


def misdescribe(measurement: Measurement, rng: np.random.Generator) -> Measurement:
    """State a wrong focal length of the Fourier lens, or of the defocus lens."""
    geometry = measurement.geometry.geometry
    if rng.random() < 0.5:
        geometry = geometry.updated(order_px=round(geometry.order_px * rng.uniform(1.1, 1.4)))
    else:
        factor = rng.choice([0.4, 0.6, 1.6, 2.5])
        geometry = geometry.updated(curvature_rad_px2=geometry.curvature_rad_px2 * factor)
    return replace(measurement, geometry=replace(measurement.geometry, geometry=geometry))


def iterate_cases(
    seeds: list[int], photographs: Path, directory: Path
) -> Iterator[tuple[str, Measurement]]:
    """Yield the kind of bench and the measurement of each object."""
    for seed in seeds:
        rng = np.random.default_rng(seed)
        for title, path in acquire_bench(seed, photographs, directory):
            with open_labelled_frames(path) as frames:
                for index in frames.indices:
                    yield title, (measurement := frames.read_measurement([index]))
                    if title == "ideal" and index % 4 == 0:
                        yield "misdescribed", misdescribe(measurement, rng)


def compute_gain_db(phase: np.ndarray, measurement: Measurement) -> float:
    """Return the PSNR of `phase` less that of a flat one, both with the piston removed."""
    truth, mask = measurement.truth[0], measurement.geometry.aperture_mask
    result, flat = (remove_global_phase(x, truth, mask) for x in (phase, 0 * phase))
    return compute_psnr_db(result, truth, mask=mask) - compute_psnr_db(flat, truth, mask=mask)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photographs", type=Path, help="a directory of PNG files")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(201, 206))
    parser.add_argument("--directory", type=Path, help="keeps and reuses calibrations and datasets")
    arguments, counts = parser.parse_args(), Counter()
    methods = parse_methods(",".join(STRIDES), denoiser="tv")
    with tempfile.TemporaryDirectory() as name:
        cases = iterate_cases(
            arguments.seeds, arguments.photographs, arguments.directory or Path(name)
        )
        for index, (bench, measurement) in enumerate(cases):
            for options in (one for one in methods if index % STRIDES[one.title] == 0):
                with suppress(InputError):  # such as SiSPRNet under another lens
                    result = solve_single(measurement, options)
                    gain_db = compute_gain_db(result.phase, measurement)
                    kind = "wrong" if gain_db < 3 else "right" if gain_db > 10 else "between"
                    for group in "all", bench, options.title:
                        counts.update([(group, kind), (group, kind, result.fits)])
    for group in "all", "ideal", "calibrated", "uncalibrated", "misdescribed", *STRIDES:
        parts = (
            f"{counts[group, kind, True]} of {counts[group, kind]} {kind}"
            for kind in ("wrong", "between", "right")
        )
        print(f"{group}: results that fit: {', '.join(parts)}")


if __name__ == "__main__":
    main()
