"""LPR against AP on the FPM simulation of the LPR paper.

python -m benchmarks.fpm_simulation AMPLITUDE_IMAGE PHASE_IMAGE
"""

import argparse
import math
import time
from pathlib import Path

import numpy as np
import PIL.Image
import torch
from scipy import fft

from models.lpr.fpm.frames import FpmMeasurement
from models.measurement import Measurement
from models.optics.fpm import AberratedPupil, FpmImager
from models.optics.microscope import FpmGeometry, compute_led_na
from models.options import SolverOptions
from models.result import ReconstructionResult
from models.solve import solve_single

PUPIL = AberratedPupil(na=0.08, wavelength_m=625e-9)
LED_POSITIONS_MM = [(4 * y, 4 * x, 84.8) for y in range(-7, 8) for x in range(-7, 8)]
PIXEL_M, UPSAMPLING = 3.4e-6, 4
PHASE_RANGE_RAD = math.pi / 2


def load_image(path: Path, size_px: int) -> np.ndarray:
    """Return the central square (size_px, size_px) in 0..1; a smaller image is enlarged."""
    image = PIL.Image.open(path).convert("L")
    crop_px = min(size_px, *image.size)
    left, top = ((length - crop_px) // 2 for length in image.size)
    square = image.crop((left, top, left + crop_px, top + crop_px)).resize((size_px, size_px))
    return np.asarray(square, np.float32) / 255


def simulate_measurement(
    field: np.ndarray, snr_db: float, per_frame: bool = False, seed: int = 0
) -> FpmMeasurement:
    """Image `field` (rows, columns), with white noise on the amplitudes.

    `snr_db` refers to the mean intensity of the stack or, with `per_frame`, of each frame.
    """
    geometry = FpmGeometry(compute_led_na(LED_POSITIONS_MM), PUPIL.wavelength_m, PUPIL.na, PIXEL_M)
    shape = field.shape[0] // UPSAMPLING, field.shape[1] // UPSAMPLING
    imager = FpmImager(torch.from_numpy(field), shape, PIXEL_M, PUPIL)
    clean = torch.stack([imager.render_frame(led_na) for led_na in geometry.led_na])
    power = clean.mean(dim=(1, 2), keepdim=True) if per_frame else clean.mean()
    noise = torch.randn(clean.shape, generator=torch.Generator().manual_seed(seed))
    frames = (clean.sqrt() + noise * (power / 10 ** (snr_db / 10)).sqrt()) ** 2
    return Measurement(frames.numpy()[None], geometry, simulated=True)


def compute_psnr_db(result: ReconstructionResult, field: np.ndarray) -> tuple[float, float]:
    """Return the PSNR of the amplitude on 0..1, and of the phase on 2 pi with piston removed."""
    relative = result.amplitude * np.exp(1j * (result.phase - np.angle(field)))
    errors = result.amplitude - np.abs(field), np.angle(relative / relative.sum()) / (2 * math.pi)
    amplitude_db, phase_db = (-10 * math.log10(np.mean(error**2)) for error in errors)
    return amplitude_db, phase_db


def compute_linear_limit(phase: np.ndarray) -> tuple[float, float]:
    """Return the NA below which no frame is linear in `phase`, and the PSNR without that band.

    In focus, a frequency shows in a bright-field frame only if the pupil blocks one of its two
    sidebands: the phase transfer function is zero up to the gap between the LEDs and the rim.
    """
    sines = np.linalg.norm(compute_led_na(LED_POSITIONS_MM), axis=1)
    gap_na = PUPIL.na - sines[sines < PUPIL.na].max()
    axis_na = np.arange(len(phase)) / (2 * len(phase)) * PUPIL.wavelength_m * UPSAMPLING / PIXEL_M
    spectrum = fft.dctn(phase - phase.mean(), norm="ortho") / (2 * math.pi)
    lost = spectrum * (np.hypot(axis_na[:, None], axis_na) < gap_na)
    return gap_na, -10 * math.log10(np.mean(lost**2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("amplitude", type=Path)
    parser.add_argument("phase", type=Path)
    parser.add_argument("--side", type=int, default=2048)
    parser.add_argument("--snr-db", type=float, default=10)
    parser.add_argument("--per-frame", action="store_true", help="give each frame that SNR")
    arguments = parser.parse_args()
    amplitude = load_image(arguments.amplitude, arguments.side)
    phase = PHASE_RANGE_RAD * load_image(arguments.phase, arguments.side)
    field = amplitude.clip(1e-6) * np.exp(1j * phase)
    measurement = simulate_measurement(field, arguments.snr_db, arguments.per_frame)
    gap_na, limit_db = compute_linear_limit(phase)
    print(f"the true phase without its frequencies below NA {gap_na:.4f}: {limit_db:.1f} dB")
    for method in ("lpr", "ap"):
        start = time.perf_counter()
        result = solve_single(measurement, SolverOptions(method=method))
        seconds = time.perf_counter() - start
        amplitude_db, phase_db = compute_psnr_db(result, field)
        print(
            f"{method:3} amplitude {amplitude_db:.1f} dB, phase {phase_db:.1f} dB, "
            f"{seconds:.1f} s, defocus {result.settings['defocus_m'] * 1e6:+.1f} um, "
            f"fits {result.fits}",
            flush=True,
        )


if __name__ == "__main__":
    main()
