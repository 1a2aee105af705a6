"""Scores of a reconstructed phase against the ground truth. Images are (rows, columns) radians."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Image = NDArray[np.floating]
Mask = NDArray[np.bool_] | bool
"""True at the pixels that count, such as those inside the aperture."""


class Scores(NamedTuple):
    psnr_db: float
    ssim: float
    mae_rad: float


def compute_psnr_db(image: Image, truth: Image, peak: float = math.tau, mask: Mask = True) -> float:
    """Return the peak signal-to-noise ratio in dB."""
    return -10 * math.log10(max(float(np.mean((image - truth) ** 2, where=mask)) / peak**2, 1e-20))


def compute_scores(phase: Image, truth: Image, mask: Mask = True) -> Scores:
    """Return all scores. SSIM treats the phase as a grey image that is black at -pi."""
    from skimage.metrics import structural_similarity  # slow to import

    images = np.where(mask, phase, truth) + math.pi, truth + math.pi
    _, similarity = structural_similarity(*images, data_range=math.tau, full=True)
    interior = np.s_[3:-3, 3:-3]  # where SSIM's window lies inside the image
    ssim = similarity[interior].mean(
        dtype=float, where=np.broadcast_to(mask, truth.shape)[interior]
    )
    mae_rad = np.abs(phase - truth).mean(where=mask)
    return Scores(compute_psnr_db(phase, truth, mask=mask), float(ssim), float(mae_rad))


def remove_global_phase(phase: Image, truth: Image, mask: Mask = True) -> NDArray[np.float32]:
    """Return `phase` with the piston and the 2 pi wraps of `truth`."""
    error = np.exp(1j * (phase - truth))
    return (truth + np.angle(error * error.sum(where=mask).conj())).astype(np.float32)
