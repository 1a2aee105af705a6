"""What the Datasets tab reads from a file. Each read reopens it, since it may be growing."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from labapp.formatting import format_value
from labapp.storage import labelled_frames, layout, notes, results
from labapp.storage.dataset import Dataset
from labapp.storage.hdf5 import open_for_reading, read_format, translate_read_errors
from models.common.errors import InputError
from models.measurement import Array, Measurement

LEADING_KEYS = (
    "verdict advice state simulated frames_done frames_unconfirmed frames_planned flagged created"
)
MAX_PREVIEW_PX = 2048


@dataclass(frozen=True)
class FileSummary:
    """The metadata of a dataset, a result or a file in the layout of SiSPRNet's authors."""

    path: Path
    format: str | None
    frame_count: int
    metadata: dict[str, Any]
    flagged_indices: list[int] = field(default_factory=list)
    drift: Array = field(default_factory=lambda: np.empty((3, 0)))
    """(3, drift checks): the frame index, the change of power in % and the shift in px."""
    notes: list[tuple[str, str]] = field(default_factory=list)

    @property
    def identity(self) -> tuple[object, ...]:
        """Differs between files, also where a new dataset has replaced one at the same path."""
        return self.path, self.frame_count, self.metadata.get("created")

    @property
    def mode(self) -> str | None:
        return self.metadata.get("plan", {}).get("mode")

    @property
    def confirmed_count(self) -> int:
        return self.metadata.get("frames_done", 0) - self.metadata.get("frames_unconfirmed", 0)

    def format_metadata(self) -> str:
        """Return one line for each value, with `LEADING_KEYS` first."""
        return "\n".join(format_lines(dict.fromkeys(LEADING_KEYS.split()) | self.metadata))


@dataclass(frozen=True)
class FramePreview:
    """One frame of a dataset, or one object of a result."""

    caption: str
    pattern: Array | None = None
    frame: tuple[Array, float | None, int] | None = None
    """The counts (rows, columns), the exposure in seconds and the full scale."""
    measurement: Measurement[Any] | None = None
    """Of the frame's object, if all of its frames are intact."""
    phase: Array | None = None
    """Of a result, in radians."""
    colour: Array | None = None
    """Of a colour result: 8-bit sRGB, (rows, columns, 3)."""
    is_suspect: bool = False
    """Whether the frame is damaged or unconfirmed, or the result has a high residual."""


def is_foreign_stack(path: Path) -> bool:
    """Return whether `path` is of none of the formats that the Datasets tab shows."""
    is_own = (read_format(path) or "").startswith("labapp ")
    return not is_own and not labelled_frames.has_labelled_frames(path)


def read_result_images(path: Path, index: int) -> tuple[Array, Array]:
    """Return the amplitude and the phase of a result's object at `index`."""
    with translate_read_errors(path), open_for_reading(path) as file:
        return file["amplitude"][index], file["phase"][index]


def read_file_summary(path: Path) -> FileSummary:
    """Read the metadata of `path`, and none of its frames."""
    with translate_read_errors(path):
        if (file_format := read_format(path)) == results.FORMAT:
            metadata = results.read_summary(path)
            return FileSummary(path, file_format, metadata["shape"][0], metadata)
        if file_format != layout.FORMAT and labelled_frames.has_labelled_frames(path):
            with labelled_frames.open_labelled_frames(path) as source:
                metadata = {"layout": "SiSPRNet's authors'", "frames_done": len(source.indices)}
                return FileSummary(path, file_format, len(source.indices), metadata)
        with Dataset(path) as dataset:
            indices, power, shift_px = dataset.read_drift_samples()
            drift = np.stack([indices, 100 * (power - 1), np.hypot(*shift_px.T)])
            flagged = np.flatnonzero(dataset[layout.FLAGS][:] * dataset.done).tolist()
            details = dataset.get_summary(), flagged, drift, notes.read_notes(path)
            return FileSummary(path, file_format, len(dataset.done), *details)


def read_frame_preview(file: FileSummary, index: int) -> FramePreview:
    """Read the frame, or the result's object, at `index`."""
    with translate_read_errors(file.path):
        if file.format == results.FORMAT:
            with open_for_reading(file.path) as result:
                warning = "" if result["fits"][index] else " (high)"
                caption = f"Object {index}: residual {result['misfit'][index]:.1%}"
                step = 1 + max(result["phase"].shape[1:]) // MAX_PREVIEW_PX
                phase = result["phase"][index, ::step, ::step]
                colour = result["colour"][index, ::step, ::step] if "colour" in result else None
            caption += warning
            return FramePreview(caption, phase=phase, colour=colour, is_suspect=bool(warning))
        if file.format == layout.FORMAT:
            with Dataset(file.path) as dataset:
                return _read_dataset_frame(dataset, index)
        with labelled_frames.open_labelled_frames(file.path) as source:
            measurement, patterns = source.read_measurement([index]), source.read_patterns(index)
            frame = measurement.frames[0, 0], None, source.full_scale
            return FramePreview(f"Frame {index}", patterns[0], frame, measurement)


def _read_dataset_frame(dataset: Dataset, index: int) -> FramePreview:
    if index >= len(dataset.done):
        raise InputError(f"{dataset.path} has been replaced. Open it again.")
    if not dataset.done[index]:
        return FramePreview(f"Frame {index} has not been acquired")
    labels = [f"Frame {index}: {dataset[layout.SOURCE][index].decode(errors='replace')}"]
    flags = layout.FrameFlag(int(dataset[layout.FLAGS][index]))
    labels += [flag.label.replace("_", " ") for flag in flags]
    if not (is_intact := dataset.is_frame_intact(index)):
        labels.append("DAMAGED: checksum mismatch")
    if not (is_confirmed := dataset.confirmed[index]):
        labels.append("UNCONFIRMED: no drift check has passed since")
    exposure_s = float(dataset[layout.EXPOSURE_S][index])
    return FramePreview(
        ", ".join(labels),
        dataset[layout.PATTERNS][index] if layout.PATTERNS in dataset else None,
        (dataset[layout.FRAMES][index], exposure_s, dataset.header.full_scale),
        _read_intact_object(dataset, index),
        is_suspect=not (is_intact and is_confirmed),
    )


def _read_intact_object(dataset: Dataset, frame_index: int) -> Measurement[Any] | None:
    """Unlike a saved reconstruction, a preview accepts unconfirmed frames."""
    count = dataset.header.plan.frames_per_object
    index = frame_index // count
    rows = range(index * count, (index + 1) * count)
    is_intact = (dataset.done[row] and dataset.is_frame_intact(row) for row in rows)
    if layout.OBJECT_PHASE not in dataset or not all(is_intact):
        return None
    return labelled_frames.read_labelled_frames(dataset).read_measurement([index])


def format_lines(metadata: dict[str, Any], indent: str = "") -> list[str]:
    """Return one line for each value that is not None, with nested ones indented."""
    lines = []
    for key, value in metadata.items():
        prefix = f"{indent}{key.replace('_', ' ')}:"
        if isinstance(value, dict):
            lines += [prefix, *format_lines(value, f"{indent}    ")]
        elif value is not None:
            lines.append(f"{prefix} {format_value(value)}")
    return lines
