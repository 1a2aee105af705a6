"""Finds the array that holds a file's frames, and its frame axis."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np
from natsort import natsorted

from labapp.importers.containers import Contents, find_array
from labapp.importers.image_files import MIN_SERIES_LENGTH
from labapp.importers.lazy_array import Array, LazyArray, stack_arrays
from models.common.errors import InputError
from models.optics.microscope import MIN_FPM_FRAME_PX

_STANDARD_NAMES = ("frames", "ptychogram")
_CXI_DATA = re.compile(r"entry_\d+/.*/data")
_NOT_FRAMES = re.compile(
    r"(.*_)?(masks?|support|valid|darks?|white|flats?|background|aperture|probe|pupil|beam_?stop)"
    r"(_?(frames?|images?))?|(bad|dead|hot|good|valid)_?pixels|data_error|errors|emptybeam"
    r"|reciprocal_coordinates"
)
_MAX_LISTED_COUNT = 12


def list_candidates(contents: Contents) -> list[LazyArray]:
    """Return the arrays that could hold frames, each once; numbered images form one stack."""
    candidates: dict[object, LazyArray] = {}
    for array in contents.values():
        has_images = sum(side >= MIN_FPM_FRAME_PX for side in array.shape) >= 2
        is_numeric = array.dtype.kind in ("uifc" if _CXI_DATA.fullmatch(array.name) else "uif")
        is_other = _NOT_FRAMES.fullmatch(array.base_name)
        if (has_images and is_numeric and not is_other) or _has_standard_name(array):
            candidates.setdefault(array.identity or array.name, array)
    return _merge_numbered_images(list(candidates.values()))


def find_frames(contents: Contents, path: Path, dataset: str | None = None) -> LazyArray:
    """Return `dataset`, or the array with a standard name, or the only one shaped like frames."""
    candidates = list_candidates(contents)
    if dataset:
        return _find_dataset(contents, candidates, path, dataset)
    standard = [array for array in candidates if _has_standard_name(array)]
    at_root = [array for array in standard if "/" not in array.name]
    if not standard:  # an unreadable entry may be the frames
        for array in contents.values():
            array.require_readable()
    stacks = [array for array in candidates if _is_stack(array)]
    if matches := at_root[:1] or standard or stacks or candidates:
        return select_only_array(matches, path)
    names = ", ".join(list(contents)[:_MAX_LISTED_COUNT]) or "nothing"
    raise InputError(f"{path} holds no frames, only {names}; they belong in an array 'frames'.")


def select_only_array(arrays: list[LazyArray], path: Path) -> LazyArray:
    """Return the only one of `arrays`, or raise an `InputError` that lists them."""
    if len(arrays) > 1:
        raise InputError(
            f"{path} holds {len(arrays)} arrays that could be the frames; choose one with "
            f"`dataset`: {_format_arrays(arrays)}."
        )
    return arrays[0].require_readable()


def normalise_axes(array: LazyArray) -> LazyArray:
    """Return `array` with two or three axes: merge those of an LED grid, and separate colour."""
    shape = array.shape
    if len(shape) > 3:
        shape = tuple(side for side in shape if side != 1)
        array = array.map_values(np.squeeze, shape=shape)
    if len(shape) == 4:
        first, second, third, fourth = shape
        if fourth in (3, 4) and third >= MIN_FPM_FRAME_PX:
            array = array.map_values(lambda v: v[..., :3], shape=shape[:3], is_colour=True)
        elif third == 3 != fourth:  # MATLAB's order for colour
            shape = first, second, fourth
            array = array.map_values(lambda v: v.swapaxes(2, 3), shape=shape, is_colour=True)
        elif max(first, second) < min(third, fourth):
            shape = first * second, third, fourth
            array = array.map_values(lambda v: v.reshape(shape), shape=shape, is_image=True)
        elif min(first, second) > max(third, fourth):
            shape = first, second, third * fourth
            array = array.map_values(lambda v: v.reshape(shape), shape=shape)
    if len(array.shape) not in (2, 3) or not all(array.shape):
        expected = "(rows, columns) or (frames, rows, columns)"
        raise InputError(f"{array} has shape {array.shape}; frames need {expected}.")
    return array


def find_frame_axis(frames: LazyArray, hint: int | None, count: int | None = None) -> int:
    """Return the frame axis: `hint`, or the only one that can be, with length `count` if known."""
    shape = frames.shape
    if len(shape) == 2:
        return 0
    if hint is not None:
        return hint % 3
    axes = [axis for axis in range(3) if min(np.delete(shape, axis)) >= MIN_FPM_FRAME_PX]
    axes = [axis for axis in axes if count in (None, shape[axis])]
    is_standard = frames.base_name in _STANDARD_NAMES or _CXI_DATA.fullmatch(frames.name)
    if frames.is_image or (is_standard and (0 in axes or not axes)):
        return 0
    if count is None and len(axes) > 1:  # square frames are far likelier than a square elsewhere
        axes = [axis for axis in axes if len(set(np.delete(shape, axis))) == 1] or axes
    if len(axes) == 1:
        return axes[0]
    if not axes:
        expected = f"one frame for each of the {count} LEDs" if count else "a stack of images"
        raise InputError(f"{frames} has shape {shape}, which is not {expected}.")
    raise InputError(
        f"{frames} has shape {shape}, so its frame axis is ambiguous; "
        f"pass `frame_axis` {' or '.join(map(str, axes))}."
    )


def read_frames_first(array: LazyArray, axis: int) -> Array:
    """Load `array` as (frames, rows, columns), followed by any colour axis."""
    values, is_stack = array.read_array(), len(array.shape) == 3
    return np.ascontiguousarray(np.moveaxis(values, axis, 0) if is_stack else values[None])


def _has_standard_name(array: LazyArray) -> bool:
    """A scalar 'frames' is a count."""
    has_values = array.error or np.prod(array.shape, dtype=float) != 1
    return not array.name or (array.base_name in _STANDARD_NAMES and bool(has_values))


def _is_stack(array: LazyArray) -> bool:
    return sum(side > 1 for side in array.shape) > 2


def _merge_numbered_images(arrays: list[LazyArray]) -> list[LazyArray]:
    groups = defaultdict[tuple[str, tuple[int, ...]], list[LazyArray]](list)
    for array in arrays:
        is_mergeable = len(array.shape) == 2 and not _CXI_DATA.fullmatch(array.name)
        pattern = re.sub(r"\d+(?=\D*$)", "*", array.name) if is_mergeable else array.name
        groups[pattern, array.shape].append(array)
    merged = []
    for (pattern, _), group in groups.items():
        if len(group) >= MIN_SERIES_LENGTH:
            group = natsorted(group, key=lambda array: array.name)
            group = [stack_arrays(group, group[0].path, pattern)]
        merged += group
    return merged


def _find_dataset(
    contents: Contents, candidates: list[LazyArray], path: Path, dataset: str
) -> LazyArray:
    """`dataset` names an array, or a group or struct that holds one candidate."""
    if array := find_array(contents | {array.name: array for array in candidates}, dataset):
        return array.require_readable()
    prefix = dataset.strip("/").replace(".", "/").lower() + "/"
    if members := {k: array for k, array in contents.items() if k.lower().startswith(prefix)}:
        return find_frames(members, path)
    named = [array for array in candidates if array.name]
    remedy = f"Choose from {_format_arrays(named)}" if named else "Omit `dataset`"
    raise InputError(f"{path} holds no array '{dataset}'. {remedy}.")


def _format_arrays(arrays: list[LazyArray]) -> str:
    names = [f"'{array.name}' {array.shape}" for array in arrays[:_MAX_LISTED_COUNT]]
    return ", ".join(names) + ", ..." * (len(arrays) > _MAX_LISTED_COUNT)
