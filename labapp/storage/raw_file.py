"""Writing bytes at offsets of an existing file, which other programs may lock, rename or delete."""

import mmap
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from models.common.errors import LabError


class FileLostError(LabError):
    """The open file has no known path any more."""


class RawFile:
    """Unbuffered, so that writes reach other processes in their order."""

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        self._descriptor = os.open(path, os.O_RDWR | getattr(os, "O_BINARY", 0))

    def write_at(self, offset: int, data: memoryview) -> None:
        """Write all of `data`, a view of bytes, inside the file's present size."""
        try:
            os.lseek(self._descriptor, offset, os.SEEK_SET)
            remaining = data
            while remaining:
                remaining = remaining[os.write(self._descriptor, remaining) :]
        except PermissionError:
            self._write_mapped(offset, data)

    def sync(self) -> None:
        """Return once everything written is on the disk."""
        os.fsync(self._descriptor)
        if sys.platform == "linux":  # otherwise the page cache grows throughout a run
            os.posix_fadvise(self._descriptor, 0, 0, os.POSIX_FADV_DONTNEED)

    def find_new_path(self) -> Path | None:
        """Return the file's path if it was renamed since the last call; raise if it has none.

        Windows lets no program rename or delete a file that is open here.
        """
        if sys.platform == "win32" or self._is_at(self._path):
            return None
        if not os.fstat(self._descriptor).st_nlink:
            raise FileLostError(
                f"{self._path} was deleted or replaced during the run, and its frames with it. "
                "Acquire it again."
            )
        for path in self._list_candidate_paths():
            if self._is_at(path):
                self._path = path
                return path
        raise FileLostError(
            f"{self._path} was moved during the run. The frames so far are safe in the moved "
            "file: resume that."
        )

    def close(self) -> None:
        """Close the file without syncing it."""
        os.close(self._descriptor)

    def _write_mapped(self, offset: int, data: memoryview) -> None:
        """On Windows, an HDF5 reader's byte-range lock blocks writes, but not a mapped view."""
        padding = offset % mmap.ALLOCATIONGRANULARITY
        with mmap.mmap(self._descriptor, padding + len(data), offset=offset - padding) as view:
            view[padding:] = data
            with suppress(PermissionError):  # the system is flushing it already; `sync` waits
                view.flush()

    def _is_at(self, path: Path) -> bool:
        with suppress(FileNotFoundError, NotADirectoryError):
            return os.path.samestat(path.stat(), os.fstat(self._descriptor))
        return False

    def _list_candidate_paths(self) -> Iterator[Path]:
        import psutil  # slow to import

        yield from (Path(file.path) for file in psutil.Process().open_files())
        yield from self._path.parent.glob("*")
