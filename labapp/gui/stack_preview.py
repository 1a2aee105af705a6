"""What the Stacks tab reads from another program's file."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from labapp.importers.frames import find_frame_axis, read_frames_first
from labapp.importers.geometry import read_optics
from labapp.importers.hints import Modality, StackHints
from labapp.importers.led_table import find_adjacent_table
from labapp.importers.reader import import_stack
from labapp.importers.source import StackSource
from models.common.errors import InputError
from models.measurement import Array


@dataclass
class StackPreview:
    """Everything that could be read before `error`, if there is one."""

    candidates: dict[str, tuple[int, ...]]
    """The shapes of the named arrays that could hold the frames."""
    modality: Modality | None = None
    defaults: dict[str, Any] = field(default_factory=dict)
    """By hint, the value that applies while its field is empty."""
    frames: list[Array] = field(default_factory=list)
    """Each (rows, columns)."""
    details: dict[str, Any] = field(default_factory=dict)
    error: InputError | None = None


def read_stack_preview(path: Path, hints: StackHints) -> StackPreview:
    """Raise `InputError` only if no hint can make `path` readable."""
    source = StackSource(path, hints)
    preview = StackPreview({array.name: array.shape for array in source.candidates if array.name})
    try:
        preview.defaults["dataset"] = source.frames.name
        preview.defaults["modality"] = preview.modality = source.modality
        if source.modality == "fpm":
            preview.defaults |= _read_fpm_defaults(source)
        stack = import_stack(source)
    except InputError as error:
        if not (source.candidates or preview.defaults):
            raise
        preview.error = error
        with suppress(InputError):
            frames = read_frames_first(
                source.frames, find_frame_axis(source.frames, hints.frame_axis)
            )
            preview.frames = list(frames.max(axis=-1) if source.frames.is_colour else frames.real)
        return preview
    preview.frames = [frame for each in stack.measurements for frame in each.frames[0]]
    preview.details = {"dataset": stack.dataset, "modality": source.modality, **stack.details}
    names = "dark", "saturation", "channel", "data_type", "frames_as"
    preview.defaults |= {name: stack.details.get(name) for name in names}
    return preview


def _read_fpm_defaults(source: StackSource) -> dict[str, Any]:
    names = {
        "wavelength_nm": 1e9,
        "na": 1,
        "pixel_um": 1e6,
        "led_distance_mm": 1e3,
        "defocus_um": 1e6,
    }
    optics = zip(names.items(), read_optics(source.neighbours, source.hints), strict=True)
    table = source.neighbours.find_array("led_na", "encoder") or find_adjacent_table(
        source.frames.path
    )
    values = {name: value and value * factor for (name, factor), value in optics}
    return values | {"leds": table and table.name}
