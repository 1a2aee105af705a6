"""A dataset for PyTorch's data loaders."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from drivers.camera import Roi
from labapp.storage import layout
from labapp.storage.dataset import Dataset, format_resume_command
from labapp.storage.hdf5 import translate_read_errors
from models.common.errors import InputError


class TorchDataset(torch.utils.data.Dataset[tuple[Tensor, ...]]):
    """Each confirmed frame's rows of the arrays `names`, as float32. Workers may share it.

    With `crop_px`, only a central square of each frame is returned. Reading a frame that fails its
    checksum raises InputError.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        names: Sequence[str] = (layout.FRAMES, layout.OBJECT_PHASE),
        crop_px: int | None = None,
    ) -> None:
        self._path = Path(path).absolute()
        self._slices: dict[str, tuple[slice, ...]] = dict.fromkeys(names, ())
        self._datasets: dict[int, Dataset] = {}  # by PID, since HDF5's handles cannot be shared
        self._verified_indices: set[int] = set()
        with Dataset(path) as dataset:
            self.indices = np.flatnonzero(dataset.confirmed)
            """The frame index of each item."""
            if dataset.unconfirmed_count:
                warnings.warn(
                    f"{dataset.unconfirmed_count} unconfirmed frames of {path} are left out. "
                    f"To retake them: {format_resume_command(dataset.path)}",
                    stacklevel=2,
                )
            count, rows, columns = dataset[layout.FRAMES].shape
            for name in names:
                if dataset[name].shape[:1] != (count,) or dataset[name].dtype.kind not in "buif":
                    raise InputError(f"/{name} in {path} does not hold numbers for each frame.")
        if crop_px is not None and layout.FRAMES in names:
            roi = Roi.around((rows // 2, columns // 2), crop_px)
            if not roi.fits((rows, columns)):
                raise InputError(f"Frames of {rows}x{columns} cannot be cropped to {crop_px}.")
            self._slices[layout.FRAMES] = roi.slices

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, item: int) -> tuple[Tensor, ...]:
        """Return a float32 tensor for each of `names`, from the frame `indices[item]`."""
        if (pid := os.getpid()) not in self._datasets:
            self._datasets[pid] = Dataset(self._path)
        dataset, index = self._datasets[pid], self.indices[item]
        if index not in self._verified_indices and not dataset.is_frame_intact(index):
            raise InputError(
                f"Frame {index} of {self._path} fails its checksum. Restore the file from a copy, "
                "or remove the frame from `indices`."
            )
        self._verified_indices.add(index)
        with translate_read_errors(self._path):
            rows = [dataset[name][index, *slices] for name, slices in self._slices.items()]
        return tuple(torch.from_numpy(np.asarray(row, np.float32)) for row in rows)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_datasets": {}}
