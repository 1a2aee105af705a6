"""Checks a dataset's arrays against `layout.SCHEMA`, before any of them is read."""

from collections.abc import Sequence

import h5py

from labapp.plan import MAX_FRAMES
from labapp.storage import layout

_FRAME_SIZES_PX, _DARK_FRAME_COUNTS = range(1, 8193), range(1, 17)


def require_consistent_arrays(file: h5py.File, header: layout.DatasetHeader, version: int) -> None:
    """Raise ValueError, naming the array, if one is missing or has the wrong shape or dtype."""
    names = layout.list_arrays(file).keys()  # also detects a broken group structure
    schema, per_object = dict(layout.SCHEMA), header.plan.frames_per_object
    if version > 1:
        schema[layout.CONFIRMED] = schema[layout.DONE]
        schema[layout.JOURNAL_INDEX] = layout.ArraySpec("i", (1,), True)
        for name in names & {*layout.FRAME_ARRAYS, layout.CHECKSUM}:
            axes = (1, *schema[name].axes[1:])
            schema[layout.JOURNAL + name] = layout.ArraySpec(file[name].dtype.kind, axes, True)
    lengths: dict[str | int, Sequence[object]] = {  # narrowed by the first array with each axis
        "frame": range(per_object, MAX_FRAMES + 1, per_object),
        "row": _FRAME_SIZES_PX,
        "column": _FRAME_SIZES_PX,
        "dark": _DARK_FRAME_COUNTS,
        "object": [header.profile.slm.object_px],
        "mask": [header.plan.masks],
        "colour": [len(header.plan.colours)],
        "led": range(1, 2**16),
    }
    for name, (kinds, axes, is_required) in schema.items():
        if (array := file.get(name)) is None and not is_required:
            continue
        if not isinstance(array, h5py.Dataset):
            raise ValueError(f"/{name} is missing")
        sizes = list(zip(axes, array.shape or (), strict=False))
        is_valid = all(size in lengths.get(axis, [axis]) for axis, size in sizes)
        if array.dtype.kind not in kinds or array.ndim != len(axes) or not is_valid:
            raise ValueError(f"/{name} cannot be {array.dtype} of shape {array.shape}")
        lengths |= {axis: [size] for axis, size in sizes}
        if name == layout.DONE:
            lengths["block"] = [layout.count_blocks(len(array))]
        elif name == layout.FRAMES:
            lengths["reference"] = [min(layout.REFERENCE_PX, *array.shape[1:])]
