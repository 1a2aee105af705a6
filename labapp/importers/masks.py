"""Masks of usable pixels that are stored beside the frames."""

import numpy as np
from scipy import ndimage

from labapp.importers.lazy_array import Array, LazyArray
from models.common.errors import InputError

VALID_NAMES = ("valid", "valid_mask", "valid_pixels", "good_pixels")
INVALID_NAMES = ("bad_pixels", "bad_pixel_mask", "badpixels", "dead_pixels", "hot_pixels")
EITHER_NAMES = ("mask", "pixel_mask", "detector_mask", "beamstop", "beam_stop", "beamstop_mask")
"""Programs disagree on whether these mark the good pixels or the bad ones."""
_MIN_VALID_FRACTION = 0.1


def interpret_mask(array: LazyArray, values: Array, name: str) -> Array:
    """Return the usable pixels for the `values` of `array`, whose role is the array name `name`."""
    is_set = values != 0
    if name in EITHER_NAMES:
        return is_set if is_set.mean() > 0.5 else ~is_set
    is_valid = is_set if name in VALID_NAMES else ~is_set
    if is_valid.mean() < _MIN_VALID_FRACTION:
        raise InputError(
            f"{array} excludes {1 - is_valid.mean():.0%} of the pixels. `valid` must be zero at "
            "bad pixels and only there; invert it."
        )
    return is_valid


def reject_possible_support(array: LazyArray, values: Array, pattern: Array) -> None:
    """Reject a CDI 'mask' that marks a solid region without a shadow in `pattern`."""
    if values.ndim != 2 or not 0 < (is_set := values != 0).mean() <= 0.5:
        return
    is_solid = ndimage.binary_erosion(is_set, iterations=2).sum() > 0.4 * is_set.sum()
    border = ndimage.binary_dilation(is_set, iterations=2) & ~is_set
    if is_solid and pattern[is_set].mean() > 0.5 * pattern[border].mean():
        raise InputError(
            f"{array} could mark the support or bad pixels. Pass `support={array.name or array}` "
            "if it is the support, or else rename it to 'bad_pixels'."
        )


def combine_masks(masks: list[Array], shape: tuple[int, ...]) -> Array | None:
    """Return the pixels that all `masks` accept, as (rows, columns) if all frames agree."""
    if not masks:
        return None
    valid = np.ones(shape[1:], bool)
    for mask in masks:
        if mask.shape not in (shape, shape[1:]):
            raise InputError(
                f"The mask of valid pixels has shape {mask.shape}, but the frames have {shape}."
            )
        valid = valid & mask
    return valid[0] if valid.ndim == 3 and (valid == valid[0]).all() else valid
