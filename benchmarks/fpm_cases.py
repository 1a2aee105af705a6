"""Small FPM stacks with known objects and faults. Imports nothing from labapp or its solvers."""

from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

FRAME_PX, MARGIN_PX, OVERSAMPLING, FULL_SCALE = 40, 8, 6, 4095
REPAIRABLE_FAULTS = (
    "none",
    "orientation",
    "frame-order",
    "stuck-pixels",
    "orientation+stuck-pixels",
    "frame-order+defective-columns",
    "masked-nan",
    "coarse-pixels",
    "misalignment+hot-pixels",
    "led-distance",
    "array-rotation+stuck-pixels",
    "objective-na",
    "magnification",
)
UNREPAIRABLE_FAULTS = (
    "shuffled-frames",
    "shuffled-frames+stuck-pixels",
    "dropped-frame",
    "drift",
    "fixed-pattern",
    "black-level",
    "underexposure",
    "overexposure",
    "gamma",
)
FAULTS = REPAIRABLE_FAULTS + UNREPAIRABLE_FAULTS


@dataclass
class Case:
    """A stack as its owner would state it, and the object that it shows."""

    frames: np.ndarray
    led_na: np.ndarray
    wavelength_m: float
    na: float
    pixel_m: float
    field: np.ndarray
    """(rows, columns) times `OVERSAMPLING`; its first sample is the first pixel's centre."""
    true_led_na: np.ndarray
    defocus_m: float
    valid: np.ndarray | None = None


def make_texture(rng: np.random.Generator, kind: str) -> np.ndarray:
    """Return discs, cells or bars in 0..1, which cover a frame and its margin."""
    size = (FRAME_PX + 2 * MARGIN_PX) * OVERSAMPLING
    if kind == "cells":
        noise = ndimage.gaussian_filter(rng.normal(size=(size, size)), OVERSAMPLING, mode="wrap")
        return 0.5 + 0.5 * np.tanh(3 * (noise / noise.std() - 0.5))
    image = np.full((size, size), 0.5 if kind == "discs" else 0.0)
    rows, columns = np.ogrid[:size, :size]
    for row, column in rng.uniform(0, size, (200 if kind == "discs" else 110, 2)):
        length = rng.uniform(0.6, 2.6) * OVERSAMPLING
        if kind == "discs":
            image[(rows - row) ** 2 + (columns - column) ** 2 < length**2] = rng.uniform()
        else:
            height, width = rng.permutation([1.5 * length, 0.6 * OVERSAMPLING])
            image[(abs(rows - row) < height) & (abs(columns - column) < width)] = 1
    return ndimage.gaussian_filter(image, 0.25 * OVERSAMPLING, mode="wrap")


def make_object(rng: np.random.Generator) -> np.ndarray:
    """Return a stained, a transparent, or an unrelated amplitude and phase."""
    kind = rng.choice(["discs", "cells", "bars"])
    density, other = make_texture(rng, kind), make_texture(rng, kind)
    absorption = [density, 0 * density, other, other][rng.integers(4)]
    return (1 - rng.uniform(0.3, 0.6) * absorption) * np.exp(1j * rng.uniform(0.6, 1.5) * density)


def make_grid(shape: tuple[int, int], order: str) -> np.ndarray:
    """Return the LEDs (N, 2) in units of their pitch; a spiral needs an odd square."""
    if order == "spiral":
        lengths = np.arange(2, 2 * shape[0] + 2) // 2
        steps = np.repeat(1j ** np.arange(len(lengths)), lengths)
        path = np.cumsum(np.append(0, steps))[: shape[0] ** 2].round()
        return np.stack([path.imag, path.real], 1)
    grid = np.moveaxis(np.indices(shape), 0, 2) - (np.array(shape) - 1) / 2
    if order == "serpentine":
        grid[1::2] = grid[1::2, ::-1]
    return grid.reshape(-1, 2)


def convert_to_sines(tangents: np.ndarray) -> np.ndarray:
    """Return the sines (N, 2) of LEDs at `tangents`, their offsets over their distance."""
    return tangents / np.sqrt(1 + (tangents**2).sum(1, keepdims=True))


def rotate_points(points: np.ndarray, angle_deg: float) -> np.ndarray:
    """Return `points` (N, 2) rotated about the origin."""
    cosine, sine = np.cos(np.radians(angle_deg)), np.sin(np.radians(angle_deg))
    return points @ [[cosine, sine], [-sine, cosine]]


def render_frames(
    field: np.ndarray, leds: np.ndarray, cutoff: float, terms_rad: np.ndarray, integrates: bool
) -> np.ndarray:
    """Return intensities with their margin. `leds` is in pupil radii, `cutoff` in cycles a pixel.

    `terms_rad` is the defocus, astigmatism and coma at the pupil's rim.
    """
    spectrum = fft.fft2(field.astype(np.complex64))
    axis = fft.fftfreq(len(field), 1 / OVERSAMPLING) / cutoff
    frames = []
    for row, column in leds:
        rows, columns = (np.flatnonzero(abs(axis - centre) <= 1) for centre in (row, column))
        y, x = axis[rows, None] - row, axis[columns] - column
        squared = y**2 + x**2
        phase = -terms_rad[0] * squared + terms_rad[1] * 2 * x * y + terms_rad[2] * squared * x
        window, index = np.zeros_like(spectrum), np.ix_(rows, columns)
        window[index] = spectrum[index] * np.exp(1j * phase) * (squared <= 1)
        image = abs(fft.ifft2(window)) ** 2
        if integrates:
            image = ndimage.uniform_filter(image, OVERSAMPLING - 1, mode="wrap")
        frames.append(image[::OVERSAMPLING, ::OVERSAMPLING])
    return np.array(frames)


def simulate_case(fault: str, seed: int) -> Case:
    """Return a random microscope and object, with the faults that `fault` joins by `+`."""
    rng, faults = np.random.default_rng(seed), fault.split("+")
    wavelength_m, na = rng.uniform(450e-9, 650e-9), rng.uniform(0.06, 0.16)
    ratio = rng.uniform(1.1, 1.45) if "coarse-pixels" in faults else rng.uniform(0.55, 0.95)
    orders = rng.permutation(["raster", "serpentine", "spiral"])
    has_spiral = "spiral" in orders[: 1 + ("frame-order" in faults)]
    shape = (7, 7) if has_spiral else [(7, 7), (6, 6), (6, 7)][rng.integers(3)]
    pitch, offset = na * rng.uniform(0.42, 0.68), rng.normal(0, 0.05, 2)
    tangents = pitch * (make_grid(shape, orders[0]) + offset)
    stated = pitch * (make_grid(shape, orders[1]) + offset) if "frame-order" in faults else tangents
    field, led_na = make_object(rng), convert_to_sines(tangents)
    terms_rad = np.array([rng.uniform(-4, 4) * (rng.random() < 0.7), *rng.normal(0, 0.3, 2)])
    intensities = render_frames(field, led_na / na, ratio / 2, terms_rad, rng.random() < 0.6)
    if "drift" in faults:
        shifts = rng.normal(0, rng.uniform(1, 2.5), (len(led_na), 2))
        pairs = zip(intensities, shifts, strict=True)
        intensities = np.array([ndimage.shift(f, s, order=1, mode="wrap") for f, s in pairs])
    inside, fine = (slice(MARGIN_PX * n, -MARGIN_PX * n) for n in (1, OVERSAMPLING))
    brightness = rng.uniform(800, 2400) * rng.lognormal(0, 0.05, (len(led_na), 1, 1))
    counts = rng.poisson(3 * brightness * intensities[:, inside, inside]) / 3
    counts += rng.normal(0, rng.uniform(0.5, 2), counts.shape)
    pixel_m, defocus_m = np.array([ratio / 2, terms_rad[0] / (np.pi * na)]) * wavelength_m / na
    optics = wavelength_m, na, pixel_m, field[fine, fine], led_na, defocus_m
    case = Case(counts, convert_to_sines(stated), *optics)
    for name in faults:
        apply_fault(case, name, rng)
    case.frames = case.frames.round().clip(0, FULL_SCALE).astype(np.float32)
    return case


def apply_fault(case: Case, name: str, rng: np.random.Generator) -> None:
    """Damage the frames of `case`, or misstate its geometry, in place."""
    frames, direction = case.frames, rng.choice([-1, 1])
    pixels = slice(None), *rng.integers(0, FRAME_PX, (2, count := rng.integers(3, 16)))
    match name:
        case "orientation":
            table = case.led_na * [1, direction]
            case.led_na = rotate_points(table, rng.choice([90, 270, 0, 180][: 3 - direction]))
        case "stuck-pixels":
            frames[pixels] = rng.choice([0, FULL_SCALE, rng.uniform(100, 3000)], count)
        case "hot-pixels":
            frames[pixels] += rng.uniform(50, 1500, count)
        case "defective-columns":
            frames[..., rng.integers(0, FRAME_PX, 2)] = [0, FULL_SCALE]
        case "masked-nan":
            case.valid = rng.random(frames.shape[1:]) > 0.02
            frames[:, ~case.valid] = np.nan
        case "misalignment":
            case.led_na = rotate_points(case.led_na, rng.uniform(-3, 3)) * rng.uniform(0.97, 1.03)
        case "shuffled-frames":
            moved = rng.permutation(len(frames))[: int(len(frames) * rng.uniform(0.4, 1))]
            frames[moved] = frames[np.roll(moved, 1)]
        case "dropped-frame":
            first = rng.integers(len(frames) // 2)
            frames[first:] = np.roll(frames[first:], -1, axis=0)
        case "led-distance":
            case.led_na = case.led_na * rng.uniform(1.15, 1.6) ** direction
        case "array-rotation":
            case.led_na = rotate_points(case.led_na, direction * rng.uniform(15, 45))
        case "objective-na":
            case.na *= rng.uniform(1.25, 1.5) ** direction
        case "magnification":
            case.pixel_m *= rng.uniform(1.25, 1.5) ** direction
        case "fixed-pattern":
            pattern = ndimage.gaussian_filter(rng.normal(size=frames.shape[1:]), rng.uniform(0, 2))
            frames += rng.uniform(20, 300) * abs(pattern / pattern.std())
        case "black-level":
            frames += rng.uniform(30, 600)
        case "underexposure":
            frames[:] = rng.poisson(frames.clip(0) / 10 ** rng.uniform(1.3, 3))
        case "overexposure":
            frames *= rng.uniform(2, 8)
        case "gamma":
            frames[:] = FULL_SCALE * (frames.clip(0) / FULL_SCALE) ** rng.uniform(0.4, 0.7)


def correlate_with_object(case: Case, amplitude: np.ndarray, phase: np.ndarray) -> np.ndarray:
    """Return the correlations of amplitude and phase; that of a uniform amplitude counts as 1."""
    border = round(0.1 * len(phase))
    inside = np.s_[..., border:-border, border:-border]
    coordinates = np.indices(phase.shape)[inside] * len(case.field) / len(phase)
    expected = ndimage.map_coordinates(case.field, coordinates, order=1)
    actual = (amplitude * np.exp(1j * phase))[inside]
    amplitudes, phases = (
        [part(field / field.mean()).ravel() for field in (actual, expected)]
        for part in (np.abs, np.angle)
    )
    is_uniform = np.ptp(abs(case.field)) < 1e-6
    return np.array([1 if is_uniform else np.corrcoef(amplitudes)[0, 1], np.corrcoef(phases)[0, 1]])
