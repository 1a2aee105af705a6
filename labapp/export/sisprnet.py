"""The layout of SiSPRNet's authors: one array per frame, with its centre and complex object."""

import numpy as np

from labapp.export.source import ExportSource
from labapp.storage.atomic_write import OutputFile, create_hdf5
from labapp.storage.hdf5 import write_attributes
from labapp.storage.labelled_frames import AUTHORS_SHAPE, ExportAttributes, read_labelled_frames
from models.common.device import CPU
from models.common.errors import InputError
from models.common.progress import Progress

SIZE_PX = AUTHORS_SHAPE[-1]


def write_file(source: ExportSource, output: OutputFile) -> None:
    """Write rectified frames, since the layout cannot store a calibration."""
    frames = read_labelled_frames(source.require_dataset("defocus", "The SiSPRNet authors' layout"))
    indices, conditions = source.columns["index"].tolist(), frames.conditions
    if conditions.object_px != SIZE_PX:
        raise InputError(
            f"The SiSPRNet authors' layout holds objects of {SIZE_PX}x{SIZE_PX} pixels only, but "
            f"{source.path} has slm.object_px = {conditions.object_px}. Export it as npz or mat."
        )
    attributes = ExportAttributes(
        simulated=source.simulated,
        optics=frames.optics,
        geometry=conditions.geometry,
        phase_range=conditions.phase_range,
        full_scale=frames.full_scale,
        dark_counts=frames.dark_counts,
    )
    digit_count = len(str(indices[-1]))  # so that HDF5 lists the names in order
    with output.write(len(indices) * 3 * 4 * SIZE_PX**2) as path, create_hdf5(path) as file:
        write_attributes(file, attributes.model_dump())
        for done, index in enumerate(indices, 1):
            counts, phase = frames.read_object(index)
            crop = conditions.rectify_frames(counts[0], SIZE_PX, frames.full_scale, CPU).numpy()
            file[f"{index:0{digit_count}}"] = np.array([[crop, np.cos(phase), np.sin(phase)]], "f4")
            source.on_progress(Progress("exporting frames", done, len(indices)))
