"""Random patches of photographs, for training weights that suit objects in general."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import PIL.Image

from labapp.images.base import Image
from labapp.images.files import FileImages
from models.common.errors import InputError

PREFIX = "photographs"
DEBIAN_DIRECTORIES = (Path("/usr/share/backgrounds/mate/nature"), Path("/usr/share/wallpapers"))
"""Where the packages mate-backgrounds and plasma-workspace-wallpapers put theirs."""
MIN_BYTES = 100_000
"""Smaller files are previews."""
PATCH_COUNT, PATCH_PX, MAX_PHOTOGRAPH_PX = 60_000, 32, 640
MIN_CONTRAST = 0.2


def find_photographs(directories: Iterable[Path] = DEBIAN_DIRECTORIES) -> list[Path]:
    """Return the JPEG files in and below `directories`, with links resolved and deduplicated."""
    paths: set[Path] = set()
    for directory in directories:
        jpegs = (path for path in directory.rglob("*") if path.suffix.lower() in {".jpg", ".jpeg"})
        large = [path for path in jpegs if path.is_file() and path.stat().st_size > MIN_BYTES]
        if not large:
            raise InputError(
                f"There are no JPEG photographs of over {MIN_BYTES // 1000} kB in {directory}. "
                "Name another, or install mate-backgrounds and plasma-workspace-wallpapers."
            )
        paths.update(path.resolve() for path in large)
    return sorted(paths)


class PhotographPatches:
    """Random square crops, rotated and contrast-stretched; some are composites of two."""

    def __init__(self, directories: Iterable[Path], patch_px: int = PATCH_PX) -> None:
        self._patch_px, max_px = patch_px, max(MAX_PHOTOGRAPH_PX, 8 * patch_px)
        files = FileImages(find_photographs(directories))
        self._photographs: list[PIL.Image.Image] = []
        for index in range(len(files)):
            self._photographs.append(photograph := PIL.Image.fromarray(files.read_image(index)))
            photograph.thumbnail((max_px, max_px))

    def __len__(self) -> int:
        return PATCH_COUNT

    def get_name(self, index: int) -> str:
        return f"{PREFIX}[{index}]"

    def read_image(self, index: int) -> Image:
        rng = np.random.default_rng(index)
        patch = self._draw_patch(rng)
        if rng.random() < 0.4:  # a foreground object, which landscapes seldom have
            outline = PIL.Image.fromarray(rng.random((4, 4), np.float32)).resize(patch.shape)
            alpha = (15 * (np.asarray(outline) - 0.5)).clip(0, 1)
            patch += alpha * (self._draw_patch(rng) - patch)
        return patch

    def _draw_patch(self, rng: np.random.Generator) -> Image:
        for _ in range(20):
            photograph = self._photographs[rng.integers(len(self._photographs))]
            side = min(photograph.size) * rng.uniform(0.3, 1) ** 2
            left, top = (rng.uniform(0, length - side) for length in photograph.size)
            box = left, top, left + side, top + side
            patch = np.array(photograph.resize((self._patch_px,) * 2, box=box))
            if np.ptp(patch) > MIN_CONTRAST:
                break
        low, high = np.quantile(patch, (0.01, 0.99))
        black, white = rng.uniform(0, 0.25), rng.uniform(0.7, 1)
        patch = black + (white - black) * (patch - low) / max(high - low, 0.05)
        patch = np.rot90(patch if rng.random() < 0.5 else 1 - patch, int(rng.integers(4)))
        return patch.clip(0, 1).astype(np.float32)
