"""File-system operations that behave the same on Linux and on Windows."""

import errno
import os
import sys
from contextlib import suppress
from pathlib import Path

from models.common.errors import InputError

MAX_NAME_LENGTH = 255
_WINDOWS_MAX_PATH_LENGTH = 248
"""Unless long paths are enabled; this is the limit for a directory, 12 below that for a file."""
_SHARING_VIOLATION, _LOCK_VIOLATION = 32, 33


def require_valid_name(path: Path) -> None:
    """Raise InputError if no file can have the name `path`."""
    if "\0" in str(path):
        raise InputError(f"The file name {str(path)!r} contains a null character.")
    if any(_measure_name(part) > MAX_NAME_LENGTH for part in path.parts):
        raise InputError(f"{path} has a name longer than {MAX_NAME_LENGTH} characters. Shorten it.")
    if sys.platform == "win32" and os.path.isreserved(path):
        raise InputError(
            f'{path} is not a valid name on Windows, which forbids < > : " | ? *, a trailing dot '
            "or space, and device names such as CON, NUL and COM1. Choose another name."
        )


def find_existing_parent(path: Path) -> Path:
    """Return the nearest parent of `path` that exists."""
    if parent := next(filter(os.path.lexists, path.absolute().parents), None):
        return parent
    drive = path.absolute().drive
    raise InputError(f"{path} cannot be written: the drive {drive} does not exist or is offline.")


def make_sibling_path(path: Path, stem: str, ending: str) -> Path:
    """Return `stem + ending` in the directory of `path`, with `stem` truncated to fit."""
    while stem and _measure_name(stem + ending) > MAX_NAME_LENGTH:
        stem = stem[:-1]
    return path.with_name(stem + ending)


def is_same_file(first: Path, second: Path) -> bool:
    """Compare through links and letter case; files that do not exist are compared by name."""
    with suppress(OSError, ValueError):
        if first.stat().st_ino:  # some network drives report 0 for every file
            return first.samefile(second)
    with suppress(OSError, ValueError):
        return Path(os.path.realpath(first)) == Path(os.path.realpath(second))
    return False


def rename_without_replacing(source: Path, target: Path) -> None:
    """Rename `source`, or raise FileExistsError if `target` exists."""
    if sys.platform == "win32":
        source.rename(target)
        return
    try:
        os.link(source, target)
    except FileExistsError:
        raise
    except OSError:  # FAT, exFAT and many network drives have no hard links
        target.touch(exist_ok=False)
        try:
            source.replace(target)
        except OSError:
            target.unlink()
            raise
    else:
        source.unlink()


def sync_directory(directory: Path) -> None:
    """Make new names in `directory` durable, where the system supports that."""
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def describe_write_error(error: OSError, path: Path) -> str:
    """Return the cause of `error` and its remedy, as two sentences."""
    code = error.errno
    cause = (os.strerror(code) if code else str(error)).rstrip(".")
    is_too_long = sys.platform == "win32" and len(str(path.absolute())) >= _WINDOWS_MAX_PATH_LENGTH
    if getattr(error, "winerror", None) in (_SHARING_VIOLATION, _LOCK_VIOLATION):
        return "it is open in another program. Close it there."
    if code == errno.ENAMETOOLONG or (code in (errno.ENOENT, errno.EINVAL) and is_too_long):
        return "the path is too long. Choose a shorter one."
    if code in (errno.ENOSPC, errno.EDQUOT):
        return f"{cause}. Free some space."
    if code is None and "requested and" in cause:  # NumPy's `tofile` reports no errno
        return f"the disk is full, or the file is too large for it ({cause}). Free some space."
    if code == errno.EFBIG:
        return f"{cause}. Choose a disk that allows larger files."
    if code in (errno.EACCES, errno.EPERM, errno.EROFS):
        return f"{cause}. Check the permissions, and that no other program has the file open."
    if code in (errno.EINVAL, errno.EILSEQ):
        return f"{cause}. Choose a name that this file system allows."
    return f"{cause}. Check the disk."


def _measure_name(name: str) -> int:
    """Return the length of `name` in the file system's units: UTF-16 code units or bytes."""
    if sys.platform == "win32":
        return len(name.encode("utf-16-le", "surrogatepass")) // 2
    return len(os.fsencode(name))
