"""The SLM bench's frames with their ground truth, from a dataset or SiSPRNet's authors' layout."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import h5py
import numpy as np
import torch
from natsort import natsorted
from pydantic import Field

from calibration.record import Calibration
from labapp.profile import Profile
from labapp.storage import layout
from labapp.storage.dataset import Dataset
from labapp.storage.hdf5 import (
    open_for_reading,
    read_attributes,
    read_format,
    translate_read_errors,
)
from labapp.storage.screening import FIT_REMEDY, find_frame_defect, require_same_bench
from models.common.errors import InputError
from models.common.progress import Progress, ProgressCallback, ignore_progress
from models.common.settings import Settings
from models.measurement import Array, Measurement
from models.optics.conditions import ImagingConditions
from models.optics.geometry import REFERENCE_FULL_SCALE, FourierGeometry, Optics, PhaseRange
from models.optics.objects import phase_to_grey
from models.optics.sensor import Sensor

AUTHORS_SHAPE = (1, 3, 128, 128)
"""Of each array in the authors' layout: counts, then the object's real and imaginary parts."""


@dataclass(frozen=True)
class LabelledFrames:
    """Reads `Measurement`s of any objects of a source that may be too large for the memory."""

    indices: list[int]
    """Of the objects whose frames are all present; an interrupted run has gaps."""
    read_object: Callable[[int], tuple[Array, Array]]
    """Returns an object's counts (frames, rows, columns) and its phase in radians."""
    conditions: ImagingConditions
    simulated: bool
    dark_counts: float = Sensor.dark_counts
    full_scale: int = REFERENCE_FULL_SCALE
    optics: Optics | None = None
    calibration: Calibration | None = None
    """The one that `conditions` were derived from."""
    dataset: Dataset | None = None
    excluded: dict[int, str] = field(default_factory=dict)
    """The defect of each object that `exclude_defective` removed from `indices`."""

    @property
    def checksums(self) -> Array | None:
        """One for each frame, where the file records them."""
        return self.dataset[layout.CHECKSUM][:] if self.dataset else None

    def read_measurement(self, indices: list[int]) -> Measurement[ImagingConditions]:
        """Return the objects at `indices`, with their ground truth."""
        frames, truth = map(np.stack, zip(*map(self.read_object, indices), strict=True))
        levels = self.dark_counts, self.full_scale
        return Measurement(frames, self.conditions, *levels, simulated=self.simulated, truth=truth)

    def read_patterns(self, index: int) -> Array:
        """Return the grey levels of an object's frames, (frames, object_px, object_px)."""
        if self.dataset:
            with translate_read_errors(self.dataset.path):
                return self.dataset[layout.PATTERNS][_get_rows(self.dataset, index)]
        phase = (
            torch.from_numpy(self.read_object(index)[1]) + self.conditions.create_carrier_phase()
        )
        return phase_to_grey(phase)[None].numpy()

    def find_defect(self, index: int) -> str | None:
        """Return why an object's frames must not be used, or None. It reads those frames."""
        if not (dataset := self.dataset):
            return None
        rows = range(len(dataset.done))[_get_rows(dataset, index)]
        return next(filter(None, (find_frame_defect(dataset, row) for row in rows)), None)

    def exclude_defective(self, on_progress: ProgressCallback = ignore_progress) -> Self:
        """Return the frames without the objects for which `find_defect` finds one."""
        excluded = {}
        for done, index in enumerate(self.indices, 1):
            if defect := self.find_defect(index):
                excluded[index] = defect
            on_progress(Progress("verifying", done, len(self.indices)))
        if not (indices := [index for index in self.indices if index not in excluded]):
            raise InputError(f"No object is usable. {defect}")
        return replace(self, indices=indices, excluded=excluded)


class ExportAttributes(Settings):
    """The root attributes that labapp adds to the authors' layout. Their own files have none."""

    simulated: bool = False
    optics: Optics | None = None
    geometry: FourierGeometry | None = None
    phase_range: PhaseRange | None = None
    full_scale: int = Field(REFERENCE_FULL_SCALE, ge=255, le=65535)
    dark_counts: float | None = None


def has_labelled_frames(path: Path) -> bool:
    """Return whether `open_labelled_frames` applies to `path`."""
    with translate_read_errors(path):
        if not path.is_file() or not h5py.is_hdf5(path):
            return False
        with open_for_reading(path) as file:
            return layout.OBJECT_PHASE in file or _is_authors_layout(file)


@contextmanager
def open_labelled_frames(
    path: Path, calibration: Calibration | None = None
) -> Iterator[LabelledFrames]:
    """Open `path`; `calibration` overrides any that the file holds."""
    if read_format(path) == layout.FORMAT:
        with Dataset(path) as dataset:
            yield read_labelled_frames(dataset, calibration)
    else:
        with open_for_reading(path) as file:
            yield _read_authors_layout(file, path, calibration)


def read_labelled_frames(
    dataset: Dataset, calibration: Calibration | None = None
) -> LabelledFrames:
    """Return the finished objects of an open defocus or CDP `dataset`."""
    header, plan = dataset.header, dataset.header.plan
    frames, truths = dataset[layout.FRAMES], dataset[layout.OBJECT_PHASE]
    if calibration:
        require_same_bench(calibration, header)
    dataset.require_intact_constants()
    with translate_read_errors(dataset.path):
        masks = dataset[layout.MASKS][:] if layout.MASKS in dataset else None
        indices = np.flatnonzero(dataset.done.reshape(-1, plan.frames_per_object).all(1)).tolist()
        dark_counts = float(np.median(dataset[layout.DARK][0]))
    if not indices:
        raise InputError(f"{dataset.path} holds no finished object yet.")

    @translate_read_errors(dataset.path)
    def read_object(index: int) -> tuple[Array, Array]:
        rows = _get_rows(dataset, index)
        return frames[rows], truths[rows.start]

    conditions = header.profile.create_imaging_conditions(
        plan.defocus_focal_mm, header.calibration, calibration, plan.phase_range, masks, plan.images
    )
    origin = header.full_scale, header.profile.optics, calibration or header.calibration, dataset
    return LabelledFrames(indices, read_object, conditions, header.simulated, dark_counts, *origin)


def _get_rows(dataset: Dataset, index: int) -> slice:
    count = dataset.header.plan.frames_per_object
    return slice(index * count, (index + 1) * count)


def _is_authors_layout(file: h5py.File) -> bool:
    return len(file) > 0 and all(getattr(x, "shape", None) == AUTHORS_SHAPE for x in file.values())


def _read_authors_layout(
    file: h5py.File, path: Path, calibration: Calibration | None
) -> LabelledFrames:
    with translate_read_errors(path):
        if not _is_authors_layout(file):
            raise InputError(
                f"{path} holds no frames with their objects: it is neither a labapp dataset nor a "
                f"file of {AUTHORS_SHAPE} arrays as SiSPRNet's authors write them."
            )
        names, attributes = natsorted(file), read_attributes(file)
    values = {
        name: attributes[name] for name in ExportAttributes.model_fields if name in attributes
    }
    stated = ExportAttributes.parse(values, f"In {path}")
    # This layout records no devices, and an export's frames are already rectified.
    if calibration and (
        "camera" in calibration.conditions.devices or calibration.simulated != stated.simulated
    ):
        raise InputError(f"The calibration is of another bench than {path}. {FIT_REMEDY}")

    @translate_read_errors(path)
    def read_object(index: int) -> tuple[Array, Array]:
        counts, real, imaginary = file[names[index]][0]
        return counts[None], np.arctan2(imaginary, real, dtype=np.float32)

    # A file that states no geometry is from the paper's bench.
    optics = stated.optics or (None if stated.geometry else Optics())
    profile = Profile.parse({"optics": optics or Optics()}, f"In {path}")
    conditions = profile.create_imaging_conditions(
        later_calibration=calibration, phase_range=stated.phase_range
    )
    return LabelledFrames(
        list(range(len(names))),
        read_object,
        replace(conditions, geometry=stated.geometry or conditions.geometry),
        stated.simulated,
        profile.get_dark_counts(calibration) if stated.dark_counts is None else stated.dark_counts,
        stated.full_scale,
        optics,
        calibration,
    )
