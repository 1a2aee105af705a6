"""Checks that a dataset's frames, and a calibration applied to them, are valid."""

from calibration.record import Calibration
from labapp.storage.dataset import Dataset, format_resume_command
from labapp.storage.layout import DatasetHeader
from models.common.errors import InputError

FAILED_CHECKSUM = "The frame fails its checksum; restore the dataset from a copy."
FIT_REMEDY = "Fit one to these frames: labapp calibrate --from FILE."


def find_frame_defect(dataset: Dataset, index: int) -> str | None:
    """Return why the finished frame `index` must not be used, or None."""
    if not dataset.confirmed[index]:
        command = format_resume_command(dataset.path)
        return f"No drift check confirmed the frame. To retake it: {command}"
    return None if dataset.is_frame_intact(index) else FAILED_CHECKSUM


def require_same_bench(calibration: Calibration, header: DatasetHeader) -> None:
    """Reject a calibration that `acquire` would have rejected on the dataset's bench."""
    conditions = header.profile.create_calibration_conditions(header.devices, header.full_scale)
    changes = calibration.conditions.list_changes(conditions)
    if "camera" not in calibration.conditions.devices:  # fitted to another program's file
        changes.append("the device 'camera'")
    if changes:
        raise InputError(
            f"The calibration is of another bench than these frames: {', '.join(changes)} "
            f"changed. {FIT_REMEDY}"
        )
