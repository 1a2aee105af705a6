"""The errors that callers may catch. All are subclasses of `LabError`."""

from drivers.errors import DeviceError
from models.common.errors import InputError, LabError

__all__ = ["DeviceError", "InputError", "LabError"]
