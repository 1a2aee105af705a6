"""Estimation of the defocus from the relative shift and blur of the bright-field frames."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from models.common.memory import split_batch
from models.common.tensors import EPSILON, compute_intensity, to_phasor
from models.lpr.fpm.tiles import TileBatch
from models.optics.fpm import compute_defocus_phase
from models.optics.microscope import FpmGeometry

MIN_BRIGHT_FRAMES = 3
_FREQUENCY_COUNT, _MAX_FRAMES, _MAX_CANDIDATES = 1500, 25, 400


class WeakObjectFit(NamedTuple):
    """The best fit of a weakly scattering object to the bright-field frames."""

    defocus_m: float
    residual: float
    """As a fraction of the frames' contrast energy; 1 if there are too few frames to tell."""


class ContrastSpectra(NamedTuple):
    """The strongest frequencies of bright-field frames."""

    spectra: Tensor
    """(frames, frequencies)."""
    frequencies: Tensor
    """(frequencies, 2), as NA."""
    width_m: float
    """Of a frame's shorter side."""

    @classmethod
    def from_amplitudes(cls, amplitudes: Tensor, geometry: FpmGeometry, count: int) -> Self:
        """Select `count` frequencies of `amplitudes` (frames, rows, columns)."""
        shape, device = amplitudes.shape[1:], amplitudes.device
        rows, columns = (torch.hann_window(size, device=device).sqrt() for size in shape)
        contrast = amplitudes / amplitudes.mean(dim=(1, 2), keepdim=True).clamp(min=1e-9) - 1
        spectra = torch.fft.rfft2(contrast * rows[:, None] * columns).flatten(1)
        frequencies = (geometry.wavelength_m / geometry.pixel_m) * torch.cartesian_prod(
            torch.fft.fftfreq(shape[0], device=device), torch.fft.rfftfreq(shape[1], device=device)
        )
        radius = frequencies.norm(dim=1)
        spectra *= radius * (radius < 1.5 * geometry.na)  # fine detail is more sensitive to defocus
        strongest = compute_intensity(spectra).sum(0).topk(min(count, len(radius))).indices
        return cls(spectra[:, strongest], frequencies[strongest], min(shape) * geometry.pixel_m)


def estimate_defocus(tile: TileBatch) -> float:
    """Return the defocus in metres at which a weakly scattering object fits one `tile` best."""
    leds = tile.led_indices[0].argsort()
    return fit_weak_object(tile.amplitudes[0, leds], tile.led_na[0, leds], tile.geometry).defocus_m


def fit_weak_object(
    amplitudes: Tensor,
    led_na: Tensor,
    geometry: FpmGeometry,
    frequency_count: int = _FREQUENCY_COUNT,
) -> WeakObjectFit:
    """Search the defocus of `amplitudes` (LEDs, rows, columns), lit from `led_na` (LEDs, 2)."""
    [leds] = torch.nonzero(led_na.norm(dim=1) < 0.95 * geometry.na, as_tuple=True)
    if len(leds) < MIN_BRIGHT_FRAMES:
        return WeakObjectFit(0.0, 1.0)
    leds = leds[:: -(len(leds) // -_MAX_FRAMES)]
    contrast = ContrastSpectra.from_amplitudes(amplitudes[leds], geometry, frequency_count)
    return fit_spectra(contrast, led_na[leds], geometry.na, geometry.wavelength_m)


def fit_spectra(
    contrast: ContrastSpectra, led_na: Tensor, na: float, wavelength_m: float
) -> WeakObjectFit:
    """Search the defocus of bright-field frames, which are linear in a weak object.

    A candidate costs a 2x2 solve per frequency.
    """
    (spectra, frequencies, width_m), led_na = contrast, led_na[:, None]
    sines_squared = (torch.stack([frequencies, -frequencies])[:, None] - led_na).square().sum(3)
    phases = compute_defocus_phase(sines_squared, wavelength_m)
    phases -= compute_defocus_phase(led_na.square().sum(2), wavelength_m)
    phases[1].neg_()
    in_pupil = (sines_squared < na**2).float()
    upper_count, lower_count = in_pupil.sum(1) + 0.1

    def compute_fitted_energy(defocus_m: Tensor) -> Tensor:
        sidebands = to_phasor(defocus_m[:, None, None, None] * phases).mul_(in_pupil)
        upper, lower = (sidebands.conj() * spectra).sum(2).unbind(1)
        coupling = (sidebands[:, 0].conj() * sidebands[:, 1]).sum(1)
        energy = lower_count * compute_intensity(upper) + upper_count * compute_intensity(lower)
        energy -= 2 * (upper.conj() * coupling * lower).real
        return (energy / (upper_count * lower_count - compute_intensity(coupling))).sum(1)

    def search_grid(centre_m: float, step_m: float, step_count: int) -> float:
        steps = sorted(range(-step_count, step_count + 1), key=abs)  # a tie selects the centre
        candidates_m = centre_m + step_m * phases.new_tensor(steps)
        chunks = split_batch(len(steps), phases.numel(), phases.device)
        energies = torch.cat([compute_fitted_energy(candidates_m[chunk]) for chunk in chunks])
        return centre_m + step_m * steps[int(energies.argmax())]

    range_m = width_m / (4 * na)  # blurs half of the frame
    step_m = max(wavelength_m / (3 * na**2), 2 * range_m / _MAX_CANDIDATES)
    defocus_m = search_grid(search_grid(0, step_m, int(range_m / step_m)), step_m / 8, 7)
    fitted = compute_fitted_energy(phases.new_tensor([defocus_m]))
    return WeakObjectFit(
        defocus_m, 1 - float(fitted / (compute_intensity(spectra).sum() + EPSILON))
    )
