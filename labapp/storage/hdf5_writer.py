"""Creating HDF5 files. The library crashes if a write fails while it closes an object."""

import io
import sys
import threading
from collections.abc import Buffer, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py


@contextmanager
def create_hdf5(path: Path, **options: Any) -> Iterator[h5py.File]:
    """Create `path` with h5py's `options`. A failed write raises OSError, at the latest on exit."""
    with _GuardedFile(path, "w+") as stream:
        # Without a chunk cache, closing a dataset writes nothing.
        file = h5py.File(stream, "w", rdcc_nbytes=0, **options)
        try:
            yield file
        except Exception:
            if stream.error is None:
                raise
        finally:
            stream.is_closing = True
            _close_uninterrupted(file)
        if stream.error:
            raise stream.error


def _close_uninterrupted(file: h5py.File) -> None:
    """Signal handlers raise only in the main thread, so another thread closes the file."""
    if threading.current_thread() is threading.main_thread():
        with ThreadPoolExecutor(1) as executor:
            executor.submit(file.close).result()
    else:
        file.close()


class _GuardedFile(io.FileIO):
    """Records the first failure, and reports it to HDF5 only before the file is being closed."""

    error: OSError | None = None
    is_closing = False

    def write(self, data: Buffer, /) -> int:
        remaining = view = memoryview(data).cast("B")
        with self._record_error():
            while remaining and not self.error:
                remaining = remaining[super().write(remaining) :]
        return len(view)

    def truncate(self, size: int | None = None, /) -> int:
        size = self.tell() if size is None else size
        with self._record_error():
            if sys.platform == "win32":  # the C runtime would write zeros up to `size`
                import ctypes
                import msvcrt

                self.seek(size)
                handle = ctypes.c_void_p(msvcrt.get_osfhandle(self.fileno()))
                if not ctypes.WinDLL("kernel32", use_last_error=True).SetEndOfFile(handle):
                    raise ctypes.WinError(ctypes.get_last_error())
            else:
                super().truncate(size)
        return size

    @contextmanager
    def _record_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.error = self.error or error
            if not self.is_closing:
                raise
