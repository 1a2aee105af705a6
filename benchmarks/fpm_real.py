"""FPM on real stacks: the estimated defocus, and how well held-out frames are predicted.

python -m benchmarks.fpm_real DATA_DIRECTORY [--images DIRECTORY] [--orientations]
"""

import argparse
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import PIL.Image
import torch
from scipy.ndimage import map_coordinates
from torch import Tensor

from labapp.importers.hints import StackHints
from labapp.importers.reader import read_stack
from models.lpr.fpm.estimate import fit_affine_shifts
from models.lpr.fpm.frames import FpmMeasurement, select_leds
from models.optics.fpm import AberratedPupil, FpmImager
from models.optics.led_orientation import apply_orientation
from models.options import SolverOptions
from models.result import ReconstructionResult
from models.solve import solve_single

_BLOOD = StackHints(na=0.1, pixel_um=1.845)
STACKS = {
    "blood-green": ("fpm-blood/bloodsmear_green.mat", _BLOOD),
    "blood-red": ("fpm-blood/bloodsmear_red.mat", _BLOOD),
    "usaf": ("fpm-ring-usaf/frames", StackHints(na=0.1, pixel_um=1, wavelength_nm=523)),
}
HELD_OUT = slice(3, None, 7)
BORDER_FRACTION = 0.1
"""Of each side. It is not scored, since it receives light from outside the field of view."""


@dataclass(frozen=True, kw_only=True)
class RecoveredPupil(AberratedPupil):
    """Interpolates the pupil of a reconstruction."""

    result: ReconstructionResult

    def compute_transmission(self, rows_na: Tensor, columns_na: Tensor) -> Tensor:
        pupil, steps = self.result.extras["pupil"], self.result.settings["pupil_step_na"]
        axes = zip((rows_na, columns_na), steps, pupil.shape, strict=True)
        indices = np.meshgrid(*(na.numpy() / step + n // 2 for na, step, n in axes), indexing="ij")
        return torch.from_numpy(map_coordinates(pupil, indices, order=1))


def read_measurement(data_directory: Path, name: str) -> FpmMeasurement:
    """Read the stack that has the key `name` in `STACKS`."""
    path, hints = STACKS[name]
    return read_stack(data_directory / path, hints)


def correlate_held_out_frames(measurement: FpmMeasurement, options: SolverOptions) -> np.ndarray:
    """Return the correlation of each held-out frame with its prediction from the others."""
    geometry, [frames] = measurement.geometry, measurement.frames
    is_fitted = np.ones(len(frames), bool)
    is_fitted[HELD_OUT] = False
    result = solve_single(select_leds(measurement, is_fitted), options)
    nominal_na = torch.from_numpy(geometry.led_na).float()
    shifts_na, weights = torch.zeros_like(nominal_na), torch.zeros(len(frames), 1)
    weights[is_fitted, 0] = torch.from_numpy(result.extras["frames_used"]).float()
    shifts_na[is_fitted] = torch.from_numpy(result.extras["led_na"]).float() - nominal_na[is_fitted]
    led_na = nominal_na + fit_affine_shifts(nominal_na, shifts_na, weights)

    field = torch.from_numpy(result.amplitude * np.exp(1j * result.phase))
    pupil = RecoveredPupil(geometry.na, geometry.wavelength_m, result=result)
    imager = FpmImager(field, frames.shape[1:], geometry.pixel_m, pupil)
    borders_px = (round(BORDER_FRACTION * size) for size in frames.shape[1:])
    inside = tuple(slice(border_px, -border_px) for border_px in borders_px)
    pairs = zip(frames[HELD_OUT], map(imager.render_frame, led_na[HELD_OUT].numpy()), strict=True)
    return np.array([np.corrcoef(a[inside].ravel(), b[inside].ravel())[0, 1] for a, b in pairs])


def save_image(result: ReconstructionResult, path: Path) -> None:
    """Save the amplitude beside the phase, as 8-bit grey."""
    panels = [
        np.interp(image, np.percentile(image, [0.5, 99.5]), [0, 255])
        for image in (result.amplitude, result.phase)
    ]
    PIL.Image.fromarray(np.hstack(panels).astype(np.uint8)).save(path)


def compare_orientations(measurement: FpmMeasurement, name: str, directory: Path | None) -> None:
    """Print what a right, a mirrored and a transposed table give, and their processor time."""
    for orientation in ("identity", "flip-columns", "transpose"):
        led_na = apply_orientation(measurement.geometry.led_na, orientation)
        stated = replace(measurement, geometry=replace(measurement.geometry, led_na=led_na))
        start = time.process_time()
        result = solve_single(stated, SolverOptions())
        print(
            f"{name:11} stated {orientation:12} {time.process_time() - start:5.1f} s, "
            f"found {result.settings['led_orientation']}, "
            f"sign {result.settings['led_sign_source']}, misfit {result.misfit:.3f}, "
            f"fits {result.fits}"
        )
        if directory:
            save_image(result, directory / f"{name}-{orientation}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--images", type=Path)
    parser.add_argument("--orientations", action="store_true", help="state wrong LED tables")
    arguments = parser.parse_args()
    for name in STACKS:
        measurement = read_measurement(arguments.data, name)
        if arguments.orientations:
            compare_orientations(measurement, name, arguments.images)
            continue
        for options in (SolverOptions(method="ap"), SolverOptions(method="lpr")):
            start = time.perf_counter()
            result = solve_single(measurement, options)
            seconds = time.perf_counter() - start
            correlation = correlate_held_out_frames(measurement, options).mean()
            print(
                f"{name:11} {options.method:3} {seconds:5.1f} s, "
                f"defocus {result.settings['defocus_m'] * 1e6:+6.1f} um, "
                f"misfit {result.misfit:.3f}, "
                f"unexplained {result.settings['unexplained']:.2f}, fits {result.fits}, "
                f"correlation of held-out frames {correlation:.3f}"
            )
            if arguments.images:
                save_image(result, arguments.images / f"{name}-{options.method}.png")


if __name__ == "__main__":
    main()
