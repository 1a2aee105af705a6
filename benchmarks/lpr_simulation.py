"""Simulated frames under the LPR paper's protocol, and scores that allow for the ambiguities."""

import math
from pathlib import Path

import numpy as np
import PIL.Image
import torch
from numpy.typing import NDArray
from scipy import fft, signal

from models.common.device import CPU
from models.common.tensors import to_phasor
from models.measurement import Array, CdiGeometry, CdpGeometry, Measurement
from models.optics.conditions import ImagingConditions
from models.optics.geometry import PAPER_GEOMETRY, FourierGeometry
from models.optics.sensor import REFERENCE_COUNTS, Sensor
from models.result import ReconstructionResult

PHOTOGRAPH = Path("images", "0058_color.png")
"""In the data directory: the image of the LPR authors' demo."""
_OCTANARY = np.outer([1, -1, 1j, -1j], [0.5**0.5] * 4 + [3**0.5]).astype(np.complex64).ravel()


def read_grey(path: Path, shape: tuple[int, int] | None = None) -> NDArray[np.float32]:
    image = PIL.Image.open(path).convert("L")
    return np.asarray(image.resize(shape[::-1]) if shape else image, np.float32) / 255


def create_complex_object(amplitude: Array, phase: Array, range_rad: float) -> Array:
    return ((0.2 + 0.8 * amplitude) * np.exp(1j * range_rad * phase)).astype(np.complex64)


def simulate_cdp(
    truth: Array, mask_count: int, snr_db: float, seed: int = 0
) -> Measurement[CdpGeometry]:
    rng = np.random.default_rng(seed)
    masks = _OCTANARY[rng.integers(len(_OCTANARY), size=(mask_count, *truth.shape), dtype=np.uint8)]
    frames = np.empty(masks.shape, np.float32)
    for frame, mask in zip(frames, masks, strict=True):
        frame[:] = _simulate_pattern(truth * mask, snr_db, rng)
    return Measurement(frames[None], CdpGeometry(masks))


def simulate_cdi(truth: Array, snr_db: float, seed: int = 0) -> Measurement[CdiGeometry]:
    """With twofold padding."""
    padding = [(side // 2, side - side // 2) for side in truth.shape]
    frame = _simulate_pattern(np.pad(truth, padding), snr_db, np.random.default_rng(seed))
    return Measurement(frame[None, None], CdiGeometry(np.pad(np.ones(truth.shape, bool), padding)))


def simulate_slm(
    phases: Array,
    mask_count: int = 0,
    frame_px: int = 762,
    geometry: FourierGeometry = PAPER_GEOMETRY,
) -> Measurement[ImagingConditions]:
    """(objects, n, n) `phases` under random phase masks, or with none under the defocus kernel."""
    generator, sensor = torch.Generator().manual_seed(0), Sensor()
    masks = to_phasor(math.tau * torch.rand(mask_count, *phases.shape[1:], generator=generator))
    conditions = ImagingConditions(geometry, masks=masks.numpy() if mask_count else None)
    fields = conditions.create_masks(CPU) * to_phasor(torch.tensor(phases))[:, None]
    signal = REFERENCE_COUNTS * conditions.create_model(frame_px).compute_intensity(fields)
    counts = sensor.read_counts(signal, generator).numpy().astype(np.uint16)
    return Measurement(counts, conditions, sensor.dark_counts, sensor.full_scale)


def compute_error_db(error: Array, peak: float = 1.0) -> float:
    return -10 * math.log10(float(np.mean(np.square(error / peak), dtype=float)) + 1e-20)


def score_field(
    result: ReconstructionResult, truth: Array, allows_twin: bool = False
) -> tuple[float, float]:
    """Return the PSNR of the amplitude (peak 1, not rescaled) and of the phase (peak 2 pi).

    The piston is removed. The twin is the conjugate rotated by pi, which CDI cannot tell apart.
    """
    field = result.amplitude * np.exp(1j * result.phase)
    candidates = [field, field[::-1, ::-1].conj()] if allows_twin else [field]
    field = max(candidates, key=lambda candidate: abs((candidate * truth.conj()).sum()))
    product = field * truth.conj()
    phase_error = np.angle(product * product.sum().conj())
    return compute_error_db(abs(field) - abs(truth)), compute_error_db(phase_error, math.tau)


def correlate_images(first: Array, second: Array) -> float:
    """Return the highest normalised correlation over all shifts and the rotation by pi."""
    peak = max(signal.correlate(first, image).max() for image in (second, second[::-1, ::-1]))
    return float(peak / np.linalg.norm(first) / np.linalg.norm(second))


def _simulate_pattern(field: Array, snr_db: float, rng: np.random.Generator) -> Array:
    """White Gaussian noise is added to the amplitude, which is then clipped at zero."""
    amplitude = abs(fft.fftshift(fft.fft2(field, norm="ortho"))).astype(np.float32)
    deviation = math.sqrt(np.mean(amplitude**2, dtype=float)) * 10 ** (-snr_db / 20)
    amplitude += deviation * rng.standard_normal(amplitude.shape, np.float32)
    return amplitude.clip(0) ** 2
