"""The images that become objects: directories, image files, arrays and Fashion-MNIST."""

import re
from pathlib import Path

from labapp.images import fashion_mnist, photographs
from labapp.images.arrays import ArrayImages
from labapp.images.base import ImageSource
from labapp.images.files import FileImages
from models.common.errors import InputError

_PREFIX = re.compile(f"{fashion_mnist.PREFIX}[^:]*:?|{photographs.PREFIX}:", re.IGNORECASE)


def open_images(source: str, patch_px: int = photographs.PATCH_PX) -> ImageSource:
    """Open a directory, a file, `fashion-mnist:PART[:DIRECTORY]` or `photographs:[DIRECTORY]`.

    `patch_px` is the side of the patches that are cut from photographs.
    """
    prefix, path = _parse_source(source)
    if prefix.startswith(fashion_mnist.PREFIX):
        return fashion_mnist.load_images(source)
    if prefix:
        directories = [path] if path else photographs.DEBIAN_DIRECTORIES
        return photographs.PhotographPatches(directories, patch_px)
    if path is None or not path.exists():
        raise InputError(
            f"There are no images at '{source}'. Name a directory, a file, or "
            "fashion-mnist:sample, fashion-mnist:test or fashion-mnist:train."
        )
    if path.is_dir():
        return FileImages.from_directory(path)
    return ArrayImages.from_npy(path) if path.suffix.lower() == ".npy" else FileImages([path])


def count_images(source: str) -> int | None:
    """Return the image count of `source` from headers alone, or None if it is unreadable."""
    if (prefix := _parse_source(source)[0]).startswith(fashion_mnist.PREFIX):
        return fashion_mnist.IMAGE_COUNTS.get(fashion_mnist.parse_source(source)[0])
    try:
        return photographs.PATCH_COUNT if prefix else len(open_images(source))
    except (InputError, OSError):
        return None


def make_source_absolute(source: str) -> str:
    """Return `source` in a form that is independent of the working directory."""
    prefix, path = _parse_source(source)
    return prefix + str(path.resolve()) if path else prefix or source


def list_source_paths(source: str) -> list[Path]:
    """Return the files or the directory that `source` names, which no output may replace."""
    prefix, path = _parse_source(source)
    if path and prefix.startswith(fashion_mnist.PREFIX):
        return [path / name for name, _ in fashion_mnist.FILES.values()]
    return [path] if path else []


def _parse_source(source: str) -> tuple[str, Path | None]:
    """Split `source` into a built-in source's lower-case prefix, or "", and any path after it."""
    prefix = match[0] if (match := _PREFIX.match(source)) else ""
    path = source.removeprefix(prefix)
    return prefix.lower(), Path(path).expanduser() if path.strip() else None
