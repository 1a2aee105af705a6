"""Device errors. Each message names the cause and the remedy."""

from models.common.errors import LabError


class DeviceError(LabError):
    """A device stopped working, or rejected a request."""


class NoReplyError(DeviceError):
    """A device did not complete its reply within the timeout."""


class CommandRejectedError(DeviceError):
    """A device replied to a command with an error."""


class DeviceMissingError(DeviceError):
    """A device could not be opened: its SDK is absent, or it is unplugged or in use."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(f"{cause} {remedy}".strip())
        self.cause, self.remedy = cause, remedy
