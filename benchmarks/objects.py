"""Seeded test objects for the SLM bench. They share no code with any training."""

import math
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import gaussian_filter

SIZE_PX, DEFAULT_SWING_RAD = 128, math.tau * 190 / 255
WORDS = "phase lens beam focus laser prism optics grating pupil fringe".split()  # noqa: SIM905
FONTS = Path(matplotlib.get_data_path(), "fonts", "ttf")
_X = np.linspace(-1, 1, SIZE_PX)


def draw_text(rng: np.random.Generator) -> np.ndarray:
    size_px = int(rng.integers(20, 40))
    lines = rng.choice(WORDS, 110 // size_px)
    return _render_text("\n".join(lines), size_px, rng)


def draw_digit(rng: np.random.Generator) -> np.ndarray:
    return _render_text(str(rng.integers(10)), int(rng.integers(90, 140)), rng)


def draw_bars(rng: np.random.Generator) -> np.ndarray:
    """Four groups of three bars, 3 to 10 pixels wide."""
    image = np.zeros((2, 2, SIZE_PX // 2, SIZE_PX // 2))
    for group in image.reshape(4, *image.shape[2:]):
        width, view = int(rng.integers(3, 11)), group if rng.random() < 0.5 else group.T
        for bar in range(3):
            view[7 : 7 + 5 * width, 7 + 2 * bar * width : 7 + (2 * bar + 1) * width] = 1
    return DEFAULT_SWING_RAD * image.transpose(0, 2, 1, 3).reshape(SIZE_PX, SIZE_PX)


def draw_cells(rng: np.random.Generator) -> np.ndarray:
    """Domes with nuclei and granules."""
    image = np.zeros((SIZE_PX, SIZE_PX))
    for _ in range(rng.integers(2, 7)):
        radius = _compute_radius(rng, 0.7) / rng.uniform(0.18, 0.4)
        image = np.maximum(image, np.sqrt((1 - radius**2).clip(0)) + 0.4 * (radius < 0.35))
    granules = 1 + 0.5 * gaussian_filter(rng.normal(size=image.shape), 1.5)
    image = gaussian_filter(image * granules, 0.8)
    return rng.uniform(2, DEFAULT_SWING_RAD) * image / image.max()


def draw_bump(rng: np.random.Generator) -> np.ndarray:
    """A Gaussian of 0.1 to 1 rad."""
    radius = _compute_radius(rng, 0.4) / rng.uniform(0.1, 0.35)
    return 10 ** rng.uniform(-1, 0) * np.exp(-(radius**2) / 2)


def draw_pit(rng: np.random.Generator) -> np.ndarray:
    return -draw_bump(rng)


def draw_speckle(rng: np.random.Generator) -> np.ndarray:
    """A rough surface, too rough for one frame if its grain is fine."""
    image = gaussian_filter(rng.normal(size=(SIZE_PX, SIZE_PX)), rng.uniform(1, 6))
    return (rng.uniform(1, 2) * image / image.std()).clip(-math.pi, math.pi)


KINDS = {
    "text": draw_text,
    "bars": draw_bars,
    "digits": draw_digit,
    "cells": draw_cells,
    "bumps": draw_bump,
    "pits": draw_pit,
}


def read_photographs(directory: Path, swing_rad: float = DEFAULT_SWING_RAD) -> list[np.ndarray]:
    """Return the images of `directory` as phases."""
    images = (Image.open(path).convert("L") for path in sorted(directory.glob("*.png")))
    sized = (image.resize((SIZE_PX,) * 2, Image.Resampling.BILINEAR) for image in images)
    return [np.asarray(image) * (swing_rad / 255) for image in sized]


def save_phases(phases: list[np.ndarray], path: Path) -> str:
    """Write `phases` as images for the grey levels 0 to 255, and return their source."""
    stack = np.array([phase - (phase.max() + phase.min()) / 2 for phase in phases])
    np.save(path, (stack / math.tau + 0.5).clip(0, 1).astype(np.float32))
    return str(path)


def _compute_radius(rng: np.random.Generator, max_offset: float) -> np.ndarray:
    row, column = rng.uniform(-max_offset, max_offset, 2)
    return np.hypot(_X[:, None] - row, _X - column)


def _render_text(text: str, size_px: int, rng: np.random.Generator) -> np.ndarray:
    name = rng.choice(["DejaVuSans-Bold", "DejaVuSans", "DejaVuSerif-Bold", "DejaVuSansMono-Bold"])
    image, font = Image.new("L", (SIZE_PX,) * 2), ImageFont.truetype(FONTS / f"{name}.ttf", size_px)
    ImageDraw.Draw(image).text((SIZE_PX // 2,) * 2, text, 255, font, "mm")
    return np.asarray(image) * (DEFAULT_SWING_RAD / 255)
