"""Random phase objects: the user's images, and synthetic ones of the kinds that labs examine."""

import math
import string
from collections.abc import Callable

import numpy as np
import PIL.Image
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import ImageDraw, ImageFilter, ImageFont
from scipy.fft import irfft2

Image = NDArray[np.float32]
ImageSampler = Callable[[Generator], Image]
"""Returns a random grey image in 0..1, of any size."""

IMAGE_PX, CANVAS_PX = 128, 256
_X = np.linspace(-1, 1, IMAGE_PX, dtype=np.float32)


def draw_phase(draw_image: ImageSampler, object_px: int, rng: Generator) -> Image:
    """Return an (object_px, object_px) phase in radians."""
    samplers = [draw_image, *_SYNTHETIC]
    sampler = samplers[rng.choice(len(samplers), p=_PROBABILITIES)]
    image = _resize(sampler(rng), IMAGE_PX)
    if sampler in (draw_image, _draw_shapes):
        image = _vary_scene(image, draw_image, rng)
    image = np.rot90(image if rng.random() < 0.5 else image.T, int(rng.integers(4)))
    is_smooth = sampler in (_draw_cells, _draw_surface)
    if rng.random() < (0.45 if is_smooth else 0.08):
        swing = _draw_log_uniform(0.1, 1.5, rng)
    else:
        swing = rng.uniform(1.5, 12) if is_smooth else min(rng.uniform(3, 8.4), 6.6)
    return _resize(image, object_px) * np.float32(swing * rng.choice([1, -1]))


def _vary_scene(image: Image, draw_image: ImageSampler, rng: Generator) -> Image:
    """Add texture or contrast, or cut the scene out on a plain background."""
    if rng.random() < 0.5:
        texture = _resize(draw_image(rng), IMAGE_PX) if rng.random() < 0.6 else _draw_noise(1, rng)
        image = _normalise(image + rng.uniform(0.1, 0.7) * texture)
    if rng.random() < 0.65:
        standardised = (image - np.median(image)) / (image.std() + 0.02)
        image = _normalise(np.tanh(rng.uniform(0.3, 1.2) * standardised))
    if rng.random() < 0.2:
        radius = np.abs(_X[:, None]) ** 3 + np.abs(_X * rng.uniform(0.9, 2)) ** 3
        alpha = (20 * (0.1 + _draw_noise(3, rng) - radius)).clip(0, 1)
        image = alpha * (1 - rng.uniform(0.3, 1) * image)
        if rng.random() < 0.6:
            image = _resize(_resize(image, int(rng.integers(22, 48))), IMAGE_PX)
    return image


def _draw_shapes(rng: Generator) -> Image:
    """Ellipses and polygons that occlude each other, large ones first, under smooth shading."""
    canvas, pen = _create_canvas(int(rng.integers(256)))
    for index in range(round(_draw_log_uniform(3, 150, rng))):
        radii = 130 * rng.uniform(0.3, 1) / (1 + index) ** 0.5 * np.exp(rng.normal(0, 0.5, 2))
        centre, grey = rng.uniform(0, CANVAS_PX, 2), int(rng.integers(256))
        if rng.random() < 0.3:
            pen.polygon((centre + radii * rng.normal(size=(4, 2))).ravel().tolist(), grey)
        else:
            draw = pen.ellipse if rng.random() < 0.65 else pen.rectangle
            draw([*(centre - radii), *(centre + radii)], grey)
    return _normalise(_finish_canvas(canvas, rng) + rng.uniform(0, 0.8) * _draw_noise(2, rng))


def _draw_text(rng: Generator) -> Image:
    """From one large character to a page of small ones."""
    canvas, pen = _create_canvas()
    size = _draw_log_uniform(30, 260, rng)
    characters = list(string.ascii_letters + string.digits * 2 + " " * 6)
    lines = ["".join(rng.choice(characters, round(400 / size))) for _ in range(round(240 / size))]
    font, stroke = ImageFont.load_default(size), size * rng.uniform(0, 0.05)
    pen.text((128, 128), "\n".join(lines), 255, font, "mm", stroke_width=stroke)
    return _finish_canvas(canvas, rng)


def _draw_targets(rng: Generator) -> Image:
    """Groups of bars, and sometimes a grating, a checkerboard, rings or a star."""
    if rng.random() < 0.3:
        y, x, count = _X[:, None] - rng.normal(0, 0.2), _X, _draw_log_uniform(3, 40, rng)
        angles = [x + 0 * y, x + rng.normal() * y, np.hypot(y, x), np.arctan2(y, x) / 2]
        wave = np.sin(2 * round(count) * angles[rng.integers(4)])
        wave = wave * np.sin(2 * count * y) if rng.random() < 0.25 else wave
        return _normalise(np.tanh(_draw_log_uniform(0.5, 20, rng) * wave))
    canvas, pen = _create_canvas()
    for _ in range(rng.integers(2, 12)):
        width, corner = _draw_log_uniform(4, 26, rng), rng.uniform(0, 200, 2)
        order = rng.choice([1, -1])
        for bar in range(3):
            start = corner + np.array([2 * bar * width, 0])[::order]
            pen.rectangle([*start, *(start + np.array([width, 5 * width])[::order])], 255)
    return _finish_canvas(canvas, rng)


def _draw_cells(rng: Generator) -> Image:
    """Gaussian bumps, spherical caps or discs; some are pits."""
    count, image = round(_draw_log_uniform(1, 25, rng)), np.zeros((IMAGE_PX, IMAGE_PX), np.float32)
    exponent, has_pits = rng.choice([0, 0, 0.1, 0.5, 0.5, 1]), rng.random() < 0.3
    for _ in range(count):
        radius = _draw_log_uniform(0.2, 0.9, rng) / count**0.4
        y, x = ((_X - rng.uniform(-0.8, 0.8)) / radius * rng.uniform(0.8, 1.2) for _ in range(2))
        squared = y[:, None] ** 2 + x**2
        shape = (1 - squared).clip(0) ** exponent if exponent else np.exp(-2 * squared.clip(0, 9))
        image += shape * rng.uniform(0.4, 1) * (rng.choice([1, -1]) if has_pits else 1)
    return _normalise(image * (1 + max(rng.uniform(-0.4, 0.6), 0) * _draw_noise(1.3, rng)))


def _draw_surface(rng: Generator) -> Image:
    return _draw_noise(rng.uniform(1.8, 3.5), rng)


def _draw_noise(exponent: float, rng: Generator) -> Image:
    """Return Gaussian noise in 0..1 whose amplitude spectrum falls as frequency**-exponent."""
    radius = np.hypot(np.fft.fftfreq(160)[:, None], np.fft.rfftfreq(160)).astype(np.float32)
    spectrum = rng.standard_normal((160, 2 * 81), np.float32).view(np.complex64)
    return _normalise(irfft2(spectrum * (radius + 0.005) ** -exponent)[:IMAGE_PX, :IMAGE_PX])


def _create_canvas(grey: int = 0) -> tuple[PIL.Image.Image, ImageDraw.ImageDraw]:
    canvas = PIL.Image.new("L", (CANVAS_PX, CANVAS_PX), grey)
    return canvas, ImageDraw.Draw(canvas)


def _finish_canvas(canvas: PIL.Image.Image, rng: Generator) -> Image:
    """Rotate, blur and shrink. Some keep hard edges, as a pattern drawn on the SLM has."""
    if rng.random() < 0.3:
        canvas = canvas.rotate(rng.uniform(0, 90), PIL.Image.Resampling.BILINEAR)
    if rng.random() < 0.2:
        return np.asarray(canvas, np.float32)[::2, ::2] / np.float32(255)
    canvas = canvas.filter(ImageFilter.GaussianBlur(_draw_log_uniform(0.3, 4, rng)))
    return np.asarray(canvas.reduce(2), np.float32) / np.float32(255)


def _resize(image: Image, size_px: int) -> Image:
    picture = PIL.Image.fromarray(np.ascontiguousarray(image, np.float32))
    return np.array(picture.resize((size_px, size_px), PIL.Image.Resampling.BILINEAR))


def _normalise(image: NDArray[np.floating]) -> Image:
    return ((image - image.min()) / (np.ptp(image) + 1e-9)).astype(np.float32)


def _draw_log_uniform(low: float, high: float, rng: Generator) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


_SYNTHETIC = _draw_shapes, _draw_text, _draw_targets, _draw_cells, _draw_surface
_PROBABILITIES = 0.46, 0.22, 0.09, 0.07, 0.12, 0.04
