"""Estimation of the smooth phase of the slide and the illumination behind a sample."""

import math

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import NDArray

from models.optics.microscope import FloatArray

DEGREE = 4
_SAMPLE_PX, _ITERATION_COUNT = 160, 20
_FINAL_WIDTH = 0.4
"""Of the weights, as a fraction of the spread of the phase about the first fit."""


def estimate_background_phase(field: NDArray[np.complex64]) -> NDArray[np.float32]:
    """Return the polynomial (rows, columns), in radians, that fits the clear parts of `field`.

    The phase may wrap. The weights favour bright pixels, and narrow to exclude the sample.
    """
    step = math.ceil(max(field.shape) / _SAMPLE_PX)
    rows, columns = (legendre.legvander(np.linspace(-1, 1, size), DEGREE) for size in field.shape)
    samples = field[::step, ::step].astype(np.complex128)
    is_used = np.add.outer(range(DEGREE + 1), range(DEGREE + 1)) <= DEGREE
    basis = np.einsum("yi,xj->yxij", rows[::step], columns[::step])[:, :, is_used]
    # The differences between neighbours give a first fit that is free of wraps.
    products = samples[1:] * samples[:-1].conj(), samples[:, 1:] * samples[:, :-1].conj()
    steps = np.concatenate([product.ravel() for product in products])
    slopes = np.vstack([np.diff(basis, axis=axis).reshape(-1, is_used.sum()) for axis in (0, 1)])
    terms = _fit_terms(slopes, np.angle(steps), np.abs(steps))
    basis, samples = basis.reshape(samples.size, -1), samples.ravel()
    terms[0] = np.angle(np.vdot(np.exp(1j * (basis @ terms)), samples))

    def compute_residual() -> FloatArray:
        return np.angle(samples * np.exp(-1j * (basis @ terms)))

    amplitude = np.abs(samples)
    brightness = (amplitude / max(float(np.quantile(amplitude, 0.9)), 1e-20)).clip(0, 1) ** 4
    spread = min(float(compute_residual().std()), 1) + 1e-6
    for width in spread * np.geomspace(2, _FINAL_WIDTH, _ITERATION_COUNT):
        residual = compute_residual()
        terms += _fit_terms(basis, residual, brightness * np.exp(-0.5 * (residual / width) ** 2))
    coefficients = np.zeros(is_used.shape)
    coefficients[is_used] = terms
    return (rows @ coefficients @ columns.T).astype(np.float32)


def _fit_terms(basis: FloatArray, values: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the weighted least-squares coefficients of `basis` (points, terms)."""
    return np.linalg.lstsq(basis.T * weights @ basis, basis.T @ (weights * values))[0]
