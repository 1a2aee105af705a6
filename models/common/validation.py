"""Validation of users' arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.common.errors import InputError


def require_numbers(name: str, values: NDArray[Any], kinds: str = "buif") -> None:
    """Raise `InputError` unless `values` are finite and of one of the NumPy `kinds`."""
    if values.dtype.kind not in kinds:
        expected = "numbers" if "c" in kinds else "real numbers"
        raise InputError(f"The {name} must be {expected}, not {values.dtype}.")
    if values.dtype.kind in "fc" and not np.isfinite(values).all():
        raise InputError(f"The {name} hold NaNs or infinities.")


def require_shape(name: str, values: NDArray[Any], *shapes: tuple[int, ...]) -> None:
    """Raise `InputError` unless `values` has one of `shapes`."""
    if values.shape not in shapes:
        expected = " or ".join(map(str, shapes))
        raise InputError(f"The shape of the {name} is {values.shape}; expected {expected}.")
