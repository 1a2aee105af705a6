"""Frames in image files, with their raw sample values."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from labapp.images.directories import TIFF_SUFFIXES, list_directory, warn_of_skipped
from labapp.images.files import open_pages
from labapp.images.tiff import TiffPages
from labapp.importers.lazy_array import Array, LazyArray, stack_arrays
from labapp.storage.hdf5 import translate_read_errors
from models.common.errors import InputError

_SUFFIX_GROUPS = (TIFF_SUFFIXES, {".png"}, {".bmp"}, {".pgm"})
"""The formats of frames, by priority: beside TIFFs, a PNG is a preview."""
IMAGE_SUFFIXES = set[str]().union(*_SUFFIX_GROUPS)
MIN_SERIES_LENGTH = 4
_COMPANION_ROLES = ("dark", "mask", "valid", "support")
_NUMBER = re.compile(r"[-+]*\d+(\.\d+)?")


def list_image_stacks(path: Path) -> list[LazyArray]:
    """Return the file, and by their name patterns any numbered series that it belongs to."""
    image, series = open_image_file(path), dict[int, LazyArray]()
    if len(image.shape) == 2 and (numbers := list(_NUMBER.finditer(path.stem))):
        files = [file for file in list_directory(path.parent)[0] if _has_same_format(file, path)]
        for start in (0, numbers[-1].start()):  # all numbers vary, or only the last
            pattern = _mask_numbers(path.stem, start)
            members = [f for f in files if _mask_numbers(f.stem, start).lower() == pattern.lower()]
            if len(members) >= MIN_SERIES_LENGTH:  # the other files are checked on loading
                frames = [replace(image, load=partial(_load_like, f, image)) for f in members]
                stack = stack_arrays(frames, path.parent, pattern + path.suffix)
                series[len(members)] = stack
    return [replace(image, name=path.name), *series.values()] if series else [image]


def list_directory_stacks(directory: Path) -> list[LazyArray]:
    """Return the frames in `directory`, or if it has none, those of each subdirectory."""
    if files := _list_frame_files(directory):
        return [_open_image_files(files)]
    entries = list_directory(directory)[1]
    if stacks := {e.name: files for e in entries if e.is_dir() and (files := _list_frame_files(e))}:
        return [replace(_open_image_files(files), name=name) for name, files in stacks.items()]
    raise InputError(
        f"The directory {directory} holds no TIFF, PNG, BMP or PGM frames. If the frames are in "
        "one file, name that file."
    )


def find_companion_files(stack: Path) -> dict[str, Path]:
    """Find `dark`, `mask`, `valid` and `support` inside a directory, or as `<stem>_<role>`."""
    stack = stack.resolve()
    prefixes = {stack.parent: f"{stack.name if stack.is_dir() else stack.stem}_".lower()}
    return {
        role: file
        for directory, prefix in (prefixes | ({stack: ""} if stack.is_dir() else {})).items()
        for file in sorted(directory.glob("*"))
        for role in _COMPANION_ROLES
        if file.stem.lower() == prefix + role and file.suffix.lower() in {*IMAGE_SUFFIXES, ".npy"}
    }


def open_image_file(path: Path) -> LazyArray:
    """Return a file's pages as (pages, rows, columns), or (rows, columns) if it has one."""
    with translate_read_errors(path):
        pages = open_pages(path)
        count = len(pages) if isinstance(pages, TiffPages) else 1
        layouts = {pages.describe(index) for index in range(count)}
    if len(layouts) > 1:
        raise InputError(f"The pages of {path} differ in size or in type.")
    shape, dtype = layouts.pop()
    is_colour = shape[2:] >= (3,)
    open_file = (lambda: pages) if count > 1 else partial(open_pages, path)

    def load_page(index: int) -> Array:
        samples = np.atleast_3d(open_file().read_samples(index))
        return samples[..., :3] if is_colour else samples[..., 0]  # without alpha

    images = [
        LazyArray(path, "", shape[:2], dtype, partial(load_page, index), is_colour, is_image=True)
        for index in range(count)
    ]
    return stack_arrays(images, path, "") if count > 1 else images[0]


def _has_same_format(file: Path, other: Path) -> bool:
    return any({file.suffix.lower(), other.suffix.lower()} <= group for group in _SUFFIX_GROUPS)


def _mask_numbers(stem: str, start: int) -> str:
    return stem[:start] + _NUMBER.sub("*", stem[start:])


def _list_frame_files(directory: Path) -> list[Path]:
    """Return the files of the format with the highest priority, in numeric order."""
    images, _ = list_directory(directory)
    images = [file for file in images if file.stem.lower() not in _COMPANION_ROLES]
    present = {file.suffix.lower() for file in images}
    if not (suffixes := next((group for group in _SUFFIX_GROUPS if group & present), None)):
        return []
    skipped = [file for file in images if file.suffix.lower() not in suffixes]
    warn_of_skipped(skipped, f"the frames are the {min(suffixes)} files")
    return [file for file in images if file.suffix.lower() in suffixes]


def _open_image_files(files: list[Path]) -> LazyArray:
    frames = list(map(open_image_file, files))
    return stack_arrays([_require_like(frame, frames[0]) for frame in frames], files[0].parent, "")


def _load_like(path: Path, reference: LazyArray) -> Array:
    return _require_like(open_image_file(path), reference).read_array()


def _require_like(frame: LazyArray, reference: LazyArray) -> LazyArray:
    def describe_format(image: LazyArray) -> str:
        return f"{image.dtype} {image.shape}{' in colour' * image.is_colour}"

    if len(frame.shape) != 2:
        raise InputError(f"{frame} has {frame.shape[0]} pages; name it, not its directory.")
    if describe_format(frame) != describe_format(reference):
        raise InputError(
            f"{frame} is {describe_format(frame)}, but {reference.path.name} is "
            f"{describe_format(reference)}. The directory must hold the frames and no other images."
        )
    return frame
