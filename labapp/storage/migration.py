"""Datasets of format version 1, which have no `/confirmed` and no journal."""

from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from labapp.storage import layout
from labapp.storage.atomic_write import OutputFile
from models.common.progress import Progress, ProgressCallback

_COPY_BYTES = 2**24


def derive_confirmed(file: h5py.File, done: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return which frames precede the last drift check of their block, the only one recorded.

    That check does not cover frames from before a resumption. In a file that has all its frames
    they count as confirmed, as they did when it was written; in any other they are retaken.
    """
    exposed_at, checked_at = file[layout.EXPOSED_AT][:], file[layout.DRIFT_TIME][:]
    resumed = done & (file[layout.FLAGS][:] & layout.FrameFlag.RESUMED > 0) & ~done.all()
    confirmed = np.zeros_like(done)
    for block, start in enumerate(range(0, len(done), layout.REFERENCE_INTERVAL_FRAMES)):
        rows = slice(start, start + layout.REFERENCE_INTERVAL_FRAMES)
        checked = np.flatnonzero(done[rows] & (exposed_at[rows] <= checked_at[block]))
        first = np.flatnonzero(resumed[rows]).max(initial=0)
        confirmed[rows][first : checked.max(initial=-1) + 1] = True
    return confirmed & done


def upgrade_dataset(
    path: Path, confirmed: NDArray[np.bool_], on_progress: ProgressCallback
) -> None:
    """Replace the version 1 file at `path`, atomically, by a copy in the current version."""
    output, size_bytes = OutputFile(path.resolve(), overwrite=True), path.stat().st_size
    with output.write(size_bytes) as temporary_path:
        with path.open("rb") as source, temporary_path.open("wb") as target:
            while target.write(source.read(_COPY_BYTES)):
                on_progress(Progress("upgrading the file", source.tell() >> 20, size_bytes >> 20))
        with h5py.File(temporary_path, "r+") as file:
            file[layout.CONFIRMED] = confirmed
            layout.create_journal(
                file, {name: file[name][0] for name in layout.FRAME_ARRAYS if name in file}
            )
            file.attrs["format_version"] = layout.FORMAT_VERSION
