"""Scores, and a stopwatch that pauses while they are computed. It needs only NumPy."""

import json
import sys
import time
from collections.abc import Callable
from itertools import product

import numpy as np

PTYLAB_PASSES = {"qNewton": 30, "mqNewton": 5}


class Stopwatch:
    def __init__(self) -> None:
        self.records: list[tuple[float, float]] = []
        """Seconds and score."""
        self.reset_time()

    def reset_time(self) -> None:
        """Start the same solver with other settings; it is credited with the best of them."""
        self._start_time = time.perf_counter()

    def record_score(self, score: Callable[[], float]) -> None:
        stop_time = time.perf_counter()
        self.records.append((stop_time - self._start_time, float(score())))
        self._start_time += time.perf_counter() - stop_time

    def print_records(self) -> None:
        print("\n" + json.dumps(self.records))


def read_problem() -> dict[str, np.ndarray]:
    return dict(np.load(sys.argv[1]))


def compute_psnr_db(estimate: np.ndarray, truth: np.ndarray) -> float:
    """Return the PSNR of the modulus, or of its rotation by pi if that is higher."""
    errors = (np.mean((abs(estimate[::sign, ::sign]) - truth) ** 2) for sign in (1, -1))
    return -10 * np.log10(min(errors))


def create_ideal_pupil(stack: dict[str, np.ndarray]) -> np.ndarray:
    side = stack["frames"].shape[1]
    sines = (np.arange(side) - side // 2) * stack["wavelength_m"] / (side * stack["pixel_m"])
    return (np.hypot(sines[:, None], sines) <= stack["na"]).astype(np.complex64)


def compute_fpm_misfit(
    stack: dict[str, np.ndarray], spectrum: np.ndarray, pupil: np.ndarray
) -> float:
    """Return the misfit of a centred spectrum and pupil, fitting each frame's gain and offset.

    Peers differ in their signs and in where an image's origin is, so each convention is tried.
    """
    side, measured, errors = len(pupil), np.sqrt(stack["frames"]), []
    spectrum = np.pad(spectrum, 2 * side)  # for windows that reach beyond it
    for sign, transform in product((1, -1), (np.fft.fft2, np.fft.ifft2)):
        corners = np.round(sign * stack["led_px"]).astype(int) + len(spectrum) // 2 - side // 2
        windows = np.stack([spectrum[r : r + side, c : c + side] for r, c in corners])
        images = abs(transform((windows * pupil).astype(np.complex64)))
        errors += [
            _compute_residual_norm(measured, values)
            for values in (images, np.fft.fftshift(images, (1, 2)))
        ]
    return min(errors) / np.linalg.norm(measured)


def _compute_residual_norm(measured: np.ndarray, modelled: np.ndarray) -> float:
    measured, modelled = (
        values - values.mean((1, 2), keepdims=True) for values in (measured, modelled)
    )
    gains = (modelled * measured).sum((1, 2)) / ((modelled**2).sum((1, 2)) + 1e-30)
    return np.linalg.norm(gains.clip(0)[:, None, None] * modelled - measured)
