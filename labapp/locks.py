"""One owner at a time for a bench or a file, across accounts. A process's locks end with it."""

import hashlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

import platformdirs

from models.common.errors import LabError

_RETRY_INTERVAL_S = 0.01
_owner_threads: dict[str, int] = {}


class BusyError(LabError):
    """Another job holds the lock."""


def hold_file_lock(path: Path) -> AbstractContextManager[None]:
    """Mark the existing file `path` as being written, under any link to it and any later name."""
    key = _get_inode_key(path)
    return hold_lock(key, label=f"The file {path}") if key else nullcontext()


def get_bench_key(name: str) -> str:
    """Return the key that reserves the bench `name`."""
    return f"The bench '{name}'"


def get_file_key(path: Path) -> str:
    """Return the key that reserves the name `path`, whether or not the file exists."""
    return f"The file {os.path.realpath(path)}"


def is_being_written(path: Path, ignore_own_reservation: bool = False) -> bool:
    """Whether a job holds `hold_file_lock(path)` or has reserved `get_file_key(path)`."""
    keys = [_get_inode_key(path), get_file_key(path)]
    if ignore_own_reservation and _owner_threads.get(get_file_key(path)) == threading.get_ident():
        keys.pop()
    return any(key and _is_locked(key) for key in keys)


def _get_inode_key(path: Path) -> str | None:
    with suppress(OSError):
        if (status := path.stat()).st_ino:
            return f"inode {status.st_dev}:{status.st_ino}"
    return None


def _get_lock_path(key: str) -> Path:
    """The directory is the same for all accounts, which their temporary directories are not."""
    if sys.platform == "win32":
        directory = platformdirs.site_data_path("labapp", appauthor=False) / "locks"
    else:
        directory = Path("/tmp")
    digest = hashlib.sha256(os.path.normcase(key).encode(errors="surrogatepass")).hexdigest()[:16]
    return Path(os.environ.get("LABAPP_LOCK_DIRECTORY") or directory, f"labapp-{digest}.lock")


def _is_locked(key: str) -> bool:
    if not _get_lock_path(key).exists():
        return False
    # The timeout outlasts another process's call of this function.
    with suppress(BusyError), hold_lock(key, timeout_s=2 * _RETRY_INTERVAL_S):
        return False
    return True


@contextmanager
def hold_lock(key: str, timeout_s: float = 0.5, label: str = "") -> Iterator[None]:
    """Hold the lock `key`, or raise BusyError that names it as `label`, by default as `key`."""
    path, deadline = _get_lock_path(key), time.monotonic() + timeout_s
    with ExitStack() as stack:
        try:
            descriptor = _open_lock_file(path)
        except OSError as error:
            raise LabError(
                f"The lock file {path} cannot be opened: {error.strerror}. "
                "Give all accounts read access to it, and write access to its directory."
            ) from error
        stack.callback(os.close, descriptor)
        while not _set_locked(descriptor, True):
            if time.monotonic() >= deadline:
                raise BusyError(
                    f"{label or key} is in use by another labapp. Close that one first."
                )
            time.sleep(_RETRY_INTERVAL_S)
        stack.callback(_set_locked, descriptor, False)
        _owner_threads[key] = threading.get_ident()
        stack.callback(_owner_threads.pop, key)
        yield


def _open_lock_file(path: Path) -> int:
    """Open read-only and without O_CREAT, as is permitted for another account's file in /tmp."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        path.touch(exist_ok=False)
        path.chmod(0o644)  # regardless of the umask
    return os.open(path, os.O_RDONLY)


def _set_locked(descriptor: int, locked: bool) -> bool:
    """Lock or unlock without blocking; return False if another descriptor holds the lock."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK if locked else msvcrt.LK_UNLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if locked else fcntl.LOCK_UN)
    except (BlockingIOError, PermissionError):
        return False
    return True
