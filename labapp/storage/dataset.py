"""Reading a dataset, whether finished, interrupted or still being written."""

from contextlib import AbstractContextManager
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from labapp.formatting import format_command
from labapp.locks import is_being_written
from labapp.storage import layout
from labapp.storage.hdf5 import open_for_reading, read_versioned_attributes, translate_read_errors
from labapp.storage.migration import derive_confirmed
from labapp.storage.validation import require_consistent_arrays
from models.common.errors import InputError
from models.common.progress import Progress, ProgressCallback, ignore_progress


class DriftSamples(NamedTuple):
    """The drift checks: the index of the preceding frame, relative power, and (N, 2) shifts."""

    frame: NDArray[np.intp]
    power: NDArray[np.float64]
    shift_px: NDArray[np.float64]


class Dataset(AbstractContextManager["Dataset"]):
    """A dataset open for reading. `dataset["frames"]`, or any other name, is an h5py array."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path)
        self._file = open_for_reading(self.path)
        try:
            with translate_read_errors(self.path):
                identity, header_type = (layout.FORMAT, layout.FORMAT_VERSION), layout.DatasetHeader
                attributes = read_versioned_attributes(self._file, self.path, *identity)
                self.format_version: int = attributes["format_version"]
                fields = {k: v for k, v in attributes.items() if k in header_type.model_fields}
                self.header = header_type.parse(fields, f"In {self.path}")
                """The run's metadata: `plan`, `profile`, `calibration`, `devices` and others."""
                require_consistent_arrays(self._file, self.header, self.format_version)
                # Read before `/done`, since a running acquisition sets it after `/done`.
                flags = self[layout.CONFIRMED][:] if self.format_version > 1 else None
                self.done: NDArray[np.bool_] = self[layout.DONE][:]
                """Which frames were complete on the disk when the file was opened."""
                flags = derive_confirmed(self._file, self.done) if flags is None else flags
                self.confirmed: NDArray[np.bool_] = self.done & flags
                """Which of those a drift check has confirmed. Any other may be invalid."""
        except BaseException:
            self._file.close()
            raise

    def __getitem__(self, name: str) -> h5py.Dataset:
        """Return the unread array `name`; raise InputError if the file has none."""
        if name not in self:
            raise InputError(f"{self.path} has no /{name}.")
        return self._file[name]

    def __contains__(self, name: str) -> bool:
        with translate_read_errors(self.path):
            return name in self._file

    def close(self) -> None:
        """Close the file; its arrays become invalid."""
        self._file.close()

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def unconfirmed_count(self) -> int:
        """The number of finished frames that are unconfirmed. Resuming retakes them."""
        return int(np.count_nonzero(self.done & ~self.confirmed))

    @property
    def is_complete(self) -> bool:
        """Whether every planned frame is on the disk and confirmed."""
        return bool(self.confirmed.all())

    def require_complete(self) -> None:
        """Raise InputError, with the command that resumes the run, unless `is_complete`."""
        if not self.is_complete:
            raise InputError(
                f"{self.path} holds {self.done.sum()} of its {len(self.done)} frames, of which "
                f"{self.unconfirmed_count} are unconfirmed. "
                f"To take the rest: {format_resume_command(self.path)}"
            )

    def is_frame_intact(self, index: int) -> bool:
        """Whether the rows of frame `index` match their checksum."""
        with translate_read_errors(self.path):
            row = {name: array[index] for name, array in self._frame_arrays.items()}
            return bool(layout.compute_checksum(row) == self[layout.CHECKSUM][index])

    def require_intact_constants(self) -> None:
        """Raise InputError if a constant array fails its checksum."""
        if damaged := self._list_damaged_constants():
            raise InputError(
                f"{self.path} is damaged: the checksum of {', '.join(damaged)} does not match. "
                "Restore it from a copy, or acquire it again."
            )

    def read_drift_samples(self) -> DriftSamples:
        """Return the rows of `/drift` that have been written in full."""
        with translate_read_errors(self.path):
            power, shift_px = self[layout.DRIFT_POWER][:], self[layout.DRIFT_SHIFT_PX][:]
        starts = np.arange(0, len(self.done), layout.REFERENCE_INTERVAL_FRAMES)
        last = np.maximum.reduceat(self.done * np.arange(len(self.done)), starts).clip(starts)
        is_written = np.isfinite(power + shift_px.sum(1))
        return DriftSamples(last[is_written], power[is_written], shift_px[is_written])

    def get_summary(self) -> dict[str, Any]:
        """Return the state, the drift and the header, as `labapp info` prints them."""
        with translate_read_errors(self.path):
            flags = self[layout.FLAGS][:][self.done]
        _, power, shift_px = self.read_drift_samples()
        unfinished = "being written" if is_being_written(self.path) else "interrupted"
        return {
            "file": str(self.path),
            "state": "complete" if self.is_complete else unfinished,
            "frames_done": int(self.done.sum()),
            "frames_unconfirmed": self.unconfirmed_count,
            "frames_planned": len(self.done),
            "frame_shape": self[layout.FRAMES].shape[1:],
            "flagged": {flag.label: int((flags & flag > 0).sum()) for flag in layout.FrameFlag},
            "power_range": [power.min(), power.max()] if len(power) else None,
            "largest_shift_px": np.hypot(*shift_px.T).max() if len(power) else None,
            **self.header.model_dump(mode="json", exclude={"calibration"}),
            "calibration": self.header.calibration and self.header.calibration.get_summary(),
        }

    def verify_checksums(self, on_progress: ProgressCallback = ignore_progress) -> list[str]:
        """Return the names of the finished frames and constant arrays that fail their checksums."""
        # A running acquisition may be replacing an unconfirmed frame.
        indices = np.flatnonzero(self.confirmed if is_being_written(self.path) else self.done)
        damaged = self._list_damaged_constants()
        for checked, index in enumerate(indices.tolist(), 1):
            if not self.is_frame_intact(index):
                damaged.append(f"frame {index}")
            on_progress(Progress("verifying", checked, len(indices)))
        return damaged

    @cached_property
    def _frame_arrays(self) -> dict[str, Any]:
        """The arrays that frames' checksums cover; the small ones are read at once."""
        arrays = {name: self[name] for name in layout.FRAME_ARRAYS if name in self}
        return {name: array[:] if array.ndim == 1 else array for name, array in arrays.items()}

    def _list_damaged_constants(self) -> list[str]:
        with translate_read_errors(self.path):
            return [
                f"/{name}"
                for name, array in layout.list_arrays(self._file).items()
                if "checksum" in array.attrs
                and layout.compute_checksum({name: array[...]}) != array.attrs["checksum"]
            ]


def format_resume_command(path: Path) -> str:
    """Return the command that finishes the dataset at `path`, quoted for the user's shell."""
    return format_command(["labapp", "acquire", "--resume", str(path)])
