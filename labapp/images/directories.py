"""The image files of a directory, in the order of the numbers in their names."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from natsort import natsorted, ns

TIFF_SUFFIXES = {".tif", ".tiff"}
_NETPBM_SUFFIXES = {".pbm", ".pgm", ".ppm", ".pnm"}
_JPEG_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif"}
SUFFIXES = {".png", ".bmp", ".gif", ".webp", *TIFF_SUFFIXES, *_JPEG_SUFFIXES, *_NETPBM_SUFFIXES}
_SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx"}
_NUMBER = re.compile(r"(-?)\+?(\d+(?:\.\d+)?)")

logger = logging.getLogger(__name__)


def list_directory(directory: Path) -> tuple[list[Path], list[Path]]:
    """Return the sorted image files, and the other entries except hidden and system files."""
    images: list[Path] = []
    others: list[Path] = []
    for path in sorted(directory.iterdir()):
        if not path.name.startswith(".") and path.name.lower() not in _SYSTEM_FILES:
            is_image = path.suffix.lower() in SUFFIXES and not path.is_dir()
            (images if is_image else others).append(path)
    return _sort_by_number(images), others


def warn_of_skipped(paths: Sequence[Path], reason: str) -> None:
    """Log the count of `paths`, which share one directory, and the first names."""
    if paths:
        names = ", ".join(path.name for path in paths[:5]) + ", ..." * (len(paths) > 5)
        logger.warning(
            "Warning: skipped %d in %s (%s): %s", len(paths), paths[0].parent, reason, names
        )


def _sort_by_number(paths: list[Path]) -> list[Path]:
    """A hyphen is a minus sign if it follows `_` or `=`, or if other names lack it there."""
    stems = [path.stem.lower() for path in paths]
    if any(re.search(r"--\d", stem) for stem in stems):  # led--1-0: the first hyphen separates
        stems = [re.sub(r"-(-?\d)", r"_\1", stem) for stem in stems]
    numbers = [_split_numbers(stem) for stem in stems]
    signs = defaultdict[tuple[str, ...], set[int]](set)
    for fields in numbers:
        for prefix, sign, _ in fields:
            signs[prefix].add(sign)
    signed = {
        prefix
        for prefix, values in signs.items()
        if -1 in values and (1 in values or prefix[-1].endswith(("_", "=")))
    }
    if not signed:
        return natsorted(paths, key=lambda path: path.stem, alg=ns.IGNORECASE)
    keys = [
        [(prefix, sign * value if prefix in signed else value) for prefix, sign, value in fields]
        for fields in numbers
    ]
    return [path for _, path in sorted(zip(keys, paths, strict=True))]


def _split_numbers(stem: str) -> list[tuple[tuple[str, ...], int, float]]:
    """Return for each number its preceding texts, its apparent sign and its magnitude."""
    parts = _NUMBER.split(stem)
    return [
        (tuple(parts[:index:3]), -1 if parts[index] else 1, float(parts[index + 1]))
        for index in range(1, len(parts), 3)
    ]
