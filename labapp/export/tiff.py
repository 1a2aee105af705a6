"""ImageJ's TIFF: a dataset's frames, or a result's phase and amplitude as two channels.

A colour result has three more: its colour image's red, green and blue.
"""

import json
from itertools import chain

import tifffile

from labapp.export.source import ExportSource
from labapp.storage.atomic_write import OutputFile

MAX_PLAIN_BYTES = 4_000_000_000
"""Beyond this, ImageJ's format lists the first page only, and the others follow it."""


def write_file(source: ExportSource, output: OutputFile) -> None:
    """Write a (frames, channels, rows, columns) hyperstack, with its pixel size in microns."""
    stacks = [source.stacks[name] for name in source.channels]
    (count, *page), size_bytes = stacks[0].shape, sum(stack.nbytes for stack in stacks)
    names, pages = source.channels, chain.from_iterable(zip(*stacks, strict=True))
    if colour := source.stacks.get("colour"):
        planes = colour.read_row(0).transpose(2, 0, 1).astype(stacks[0].dtype)
        names, pages = [*names, "red", "green", "blue"], chain(pages, planes)
        size_bytes += planes.nbytes
    lines = source.title, f"Channels: {', '.join(names)}", json.dumps(source.attributes)
    metadata = {"axes": "TCYX", "mode": "grayscale", "Info": "\n".join(lines)}
    pixel_um = source.pixel_um.get(source.channels[0])
    with output.write(size_bytes) as path:
        tifffile.imwrite(
            path,
            pages,
            shape=(count, len(names), *page),
            dtype=stacks[0].dtype,
            imagej=True,
            resolution=(1 / pixel_um, 1 / pixel_um) if pixel_um else None,
            metadata=metadata | {"unit": "micron"} if pixel_um else metadata,
            truncate=size_bytes > MAX_PLAIN_BYTES,
        )
