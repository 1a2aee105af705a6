"""Errors whose text is written for the user. Anything else that is raised is a bug."""

import re

_ALLOCATION_FAILURE = re.compile(
    r"can't allocate memory|(not enough|out of) memory|bad.alloc", re.I
)
"""PyTorch and OpenVINO report it as a RuntimeError."""


class LabError(Exception):
    """Work could not be done; the message names the cause and, where known, the remedy."""


class InputError(LabError, ValueError):
    """A file, setting or argument cannot be used."""


def describe_error(error: BaseException) -> str | None:
    """Return the message for the user, or None if `error` is a bug."""
    if isinstance(error, LabError | OSError):
        return str(error)
    if isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError) and _ALLOCATION_FAILURE.search(str(error))
    ):
        return "Out of memory. Close other programs, or use smaller frames or a smaller batch."
    return None
