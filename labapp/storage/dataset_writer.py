"""Writes frames into a dataset on a background thread, and never drops one."""

import queue
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, closing, suppress
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from labapp.storage import layout
from labapp.storage.atomic_write import translate_write_errors
from labapp.storage.hdf5 import open_for_reading, translate_read_errors
from labapp.storage.raw_file import RawFile
from models.common.errors import LabError

QUEUE_FRAMES = 16
SYNC_INTERVAL_S = 0.2
WRITE_TIMEOUT_S = 60.0

Row = Mapping[str, ArrayLike]

_WRITTEN_ARRAYS = {*layout.FRAME_ARRAYS, *layout.DRIFT, layout.CHECKSUM, layout.DONE}


class DatasetWriter(AbstractContextManager["DatasetWriter"]):
    """Writes directly at the arrays' file offsets; HDF5 never has it open for writing."""

    def __init__(self, path: Path, on_rename: Callable[[Path], None] = lambda _: None) -> None:
        """`on_rename` gets the file's new path, on the writing thread, if the user renames it."""
        self._path, self._on_rename = path, on_rename
        with translate_read_errors(path), open_for_reading(path) as file:
            journalled = [name for name in _WRITTEN_ARRAYS if layout.JOURNAL + name in file]
            names = [*_WRITTEN_ARRAYS, layout.CONFIRMED, layout.JOURNAL_INDEX]
            names += [layout.JOURNAL + name for name in journalled]
            arrays = {name: file[name] for name in names if name in file}
            self._extents = {n: (a.id.get_offset(), a.dtype, a.shape) for n, a in arrays.items()}
            self._stored: NDArray[np.bool_] = file[layout.DONE][:]
            interrupted_index = int(file[layout.JOURNAL_INDEX][0])
            journal = {name: file[layout.JOURNAL + name][0] for name in journalled}
        if any(offset is None for offset, _, _ in self._extents.values()):
            raise LabError(f"{path} was repacked by another program, and cannot be added to.")
        with translate_write_errors(path):
            self._file = RawFile(path)
        self._jobs = queue.Queue[Callable[[], object] | None](QUEUE_FRAMES)
        self._pending_indices: list[int] = []
        self._is_dirty = False
        self._error: Exception | None = None
        if 0 <= interrupted_index < len(self._stored) and not self._stored[interrupted_index]:
            self._jobs.put(lambda: self._apply_journal(interrupted_index, journal))
            self._stored[interrupted_index] = True
        self.initially_stored = self._stored.copy()
        """Which frames were done, or in the journal, when the file was opened."""
        self._thread = threading.Thread(target=self._run_thread, name="dataset writer", daemon=True)
        self._thread.start()

    def add_frame(self, index: int, row: Row) -> None:
        """Store a frame's arrays, unconfirmed; it is marked done once they are on the disk."""
        self._submit_job(lambda: self._store_frame(index, row))

    def write_values(self, index: int, row: Row) -> None:
        """Store values that are not part of a frame."""
        self._submit_job(lambda: self._write_row(index, row))

    def confirm_frames(self, indices: Iterable[int]) -> None:
        """Mark frames as confirmed by a drift check. They are never written again."""
        if indices := list(indices):
            self._submit_job(lambda: self._mark_confirmed(indices))

    def close(self) -> None:
        """Wait until everything is on the disk."""
        self._submit_job(None)
        self._thread.join(WRITE_TIMEOUT_S)
        self._raise_pending_error(is_stalled=self._thread.is_alive())

    def __exit__(self, *_: object) -> None:
        self.close()

    def _submit_job(self, job: Callable[[], object] | None) -> None:
        deadline = time.monotonic() + WRITE_TIMEOUT_S
        while True:
            self._raise_pending_error(is_stalled=time.monotonic() > deadline)
            with suppress(queue.Full):
                return self._jobs.put(job, timeout=0.1)

    def _raise_pending_error(self, is_stalled: bool) -> None:
        if is_stalled:
            self._error = TimeoutError(f"the disk has not responded for {WRITE_TIMEOUT_S:g} s")
        if self._error:
            with translate_write_errors(self._path):
                raise self._error

    def _run_thread(self) -> None:
        try:
            with closing(self._file):
                try:
                    self._process_jobs()
                finally:  # the frames before a failed write remain valid
                    self._commit_writes()
                    self._commit_writes()
                self._follow_rename()
        except Exception as error:
            self._error = error

    def _process_jobs(self) -> None:
        next_sync = time.monotonic() + SYNC_INTERVAL_S
        while True:
            with suppress(queue.Empty):
                if (job := self._jobs.get(timeout=max(next_sync - time.monotonic(), 0))) is None:
                    return
                job()
            self._follow_rename()
            if time.monotonic() >= next_sync:
                next_sync = time.monotonic() + SYNC_INTERVAL_S
                self._commit_writes()

    def _follow_rename(self) -> None:
        if new_path := self._file.find_new_path():
            self._path = new_path
            self._on_rename(new_path)

    def _store_frame(self, index: int, row: Row) -> None:
        arrays = {name: np.asarray(value, self._extents[name][1]) for name, value in row.items()}
        row = {**arrays, layout.CHECKSUM: layout.compute_checksum(arrays)}
        if self._stored[index]:
            self._write_row(0, {layout.JOURNAL + name: value for name, value in row.items()})
            self._write_row(0, {layout.JOURNAL_INDEX: index})
            self._commit_writes()
            self._apply_journal(index, row)
        else:
            self._write_row(index, {layout.CONFIRMED: False, **row})
            self._pending_indices.append(index)
            self._stored[index] = True

    def _mark_confirmed(self, indices: Iterable[int]) -> None:
        self._commit_writes()
        self._commit_writes()  # `/confirmed` implies `/done`, on the disk too
        for index in indices:
            self._write_row(index, {layout.CONFIRMED: True})

    def _apply_journal(self, index: int, row: Row) -> None:
        """Replace frame `index` by `row`, which the journal holds for as long as it is not done."""
        for step in ({layout.DONE: False}, row, {layout.DONE: True}):
            self._write_row(index, step)
            self._commit_writes()
        self._write_row(0, {layout.JOURNAL_INDEX: layout.NO_INDEX})

    def _commit_writes(self) -> None:
        """Sync the written frames, then set their `/done` flags, which the next sync persists."""
        written, self._pending_indices = (
            self._pending_indices,
            [],
        )  # a failed sync must never be trusted later
        if self._is_dirty:
            self._file.sync()
            self._is_dirty = False
        for index in written:
            self._write_row(index, {layout.DONE: True})

    def _write_row(self, index: int, row: Row) -> None:
        for name, value in row.items():
            offset, dtype, (count, *shape) = self._extents[name]
            array = np.asarray(value, dtype, order="C")
            if array.shape != tuple(shape) or not 0 <= index < count:
                raise ValueError(f"shape {array.shape} does not fit {name}[{index}]")
            self._is_dirty = True
            self._file.write_at(offset + index * array.nbytes, array.ravel().view(np.uint8).data)
