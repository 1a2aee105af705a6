"""The interface common to all devices.

One thread owns a device; none is safe to share. Constructing a device opens it, or raises
`DeviceMissingError`. Later failures raise `DeviceError`, and every call has a timeout.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from drivers.errors import DeviceError, DeviceMissingError
from models.common.settings import Settings


class Identity(Settings):
    """Identifies a device in datasets and calibrations."""

    model: str
    serial: str
    backend: str
    simulated: bool = False


class DeviceSettings(Settings):
    plugin: str | None = None
    """The entry point of an installed driver, which replaces `backend`."""
    plugin_options: str | None = None
    """Free-form configuration for that driver."""


class Device(Protocol):
    identity: Identity

    def close(self) -> None:
        """Release the device. Idempotent; never raises."""


@contextmanager
def close_on_failure(device: Device) -> Iterator[None]:
    """Close a partly opened `device` on any error; a `DeviceError` becomes `DeviceMissingError`."""
    try:
        yield
    except BaseException as error:
        device.close()
        if isinstance(error, DeviceError) and not isinstance(error, DeviceMissingError):
            cause, _, remedy = str(error).rpartition(". ")  # The last sentence is the remedy.
            parts = (f"{cause}.", remedy) if cause else (remedy,)
            raise DeviceMissingError(*parts) from error
        raise
