"""Acquisition and reconstruction on random optics: `python -m benchmarks.random_optics`."""

import argparse
import math
import tempfile
from pathlib import Path

import numpy as np

from labapp import Bench, InputError, Plan, Profile, Run, reconstruct

SENSOR_SHAPES_PX = (480, 640), (1024, 1280), (1200, 1920)
METHODS = {
    "sisprnet": {"method": "sisprnet"},
    "sisprnet+refine": {"method": "sisprnet", "refine": True},
    "lpr": {"method": "lpr", "denoiser": "tv"},
}


def draw_profile(rng: np.random.Generator) -> Profile:
    """Return the first random profile that is accepted."""
    while True:
        object_px = round(math.exp(rng.uniform(math.log(64), math.log(512))))
        shape_px = SENSOR_SHAPES_PX[rng.integers(len(SENSOR_SHAPES_PX))]
        optics = {
            "wavelength_nm": round(rng.uniform(405, 1064)),
            "slm_pitch_um": rng.choice([3.74, 6.4, 8, 12.5]),
            "camera_pitch_um": rng.choice([2.4, 3.45, 5.86, 9]),
            "fourier_focal_mm": round(math.exp(rng.uniform(math.log(20), math.log(300)))),
        }
        aperture = {"aperture": rng.choice(["square", "round"]), "edge_px": rng.choice([0, 6])}
        axis_px = (rng.uniform(0.15, 0.85, 2) * shape_px).astype(int).tolist()
        try:
            return Profile(
                optics=optics,
                slm={"object_px": object_px, **aperture},
                camera={"shape_px": shape_px, "axis_px": axis_px},
            )
        except InputError:
            continue


def measure_bench(seed: int, count: int, directory: Path) -> str:
    """Return the table row of one ideal bench: its geometry, and each method's PSNR."""
    profile = draw_profile(rng := np.random.default_rng(seed))
    defocus_path, cdp_path = directory / "defocus.h5", directory / "cdp.h5"
    with Bench(profile, simulate=True, calibration="none") as bench:
        bench.camera.full_scale = 2 ** (bit_count := int(rng.choice([8, 10, 12, 16]))) - 1
        Run(bench, Plan(count=count), defocus_path).execute()
        Run(bench, Plan(mode="cdp", count=1), cdp_path).execute()
    summaries = [reconstruct(defocus_path, **options) for options in METHODS.values()]
    summaries.append(reconstruct(cdp_path, **METHODS["lpr"]))
    slm, order_px = profile.slm, profile.optics.order_px
    cells = [seed, slm.object_px, slm.aperture, slm.edge_px, order_px, profile.max_frame_px]
    cells += [bit_count, *(f"{summary['psnr_db']:.1f}" for summary in summaries)]
    return " | ".join(map(str, cells))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(100, 110))
    parser.add_argument("--count", type=int, default=2)
    options = parser.parse_args()
    columns = "seed", "object_px", "aperture", "edge_px", "period", "frame", "bits", *METHODS, "cdp"
    print(" | ".join(columns))
    for seed in options.seeds:
        with tempfile.TemporaryDirectory() as directory:
            print(measure_bench(seed, options.count, Path(directory)), flush=True)


if __name__ == "__main__":
    main()
