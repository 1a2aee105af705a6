"""Atomic writing of output files, which never damages an existing one."""

import itertools
import mimetypes
import os
import secrets
import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from labapp.locks import is_being_written
from labapp.storage import paths
from labapp.storage.hdf5_writer import create_hdf5
from models.common.errors import InputError, LabError

__all__ = ["OutputConflictError", "OutputFile", "create_hdf5", "translate_write_errors"]

DISK_MARGIN_BYTES = 100_000_000
PUBLISH_TIMEOUT_S = 0.5
"""On Windows, virus scanners and indexers briefly open a new file, which blocks renaming it."""


class OutputConflictError(LabError):
    """The finished file could not be given the requested name, and is at `kept_path`."""

    def __init__(self, message: str, kept_path: Path | None = None) -> None:
        super().__init__(message)
        self.kept_path = kept_path


class OutputFile:
    """A file that a job will write. Construct it before the work: that validates `path`.

    `overwrite` permits replacing only the file that is at `path` now, in its present state.
    `inputs` are the files and image directories that the job reads; None is skipped.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        overwrite: bool = False,
        inputs: Iterable[str | os.PathLike[str] | None] = (),
    ) -> None:
        self.path = Path(path)
        self._inputs = [Path(source) for source in inputs if source is not None]
        paths.require_valid_name(self.path)
        try:
            self._replaceable_version = _read_version(self.path)
            if conflict := self._find_conflict():
                raise InputError(f"{conflict} Name another file to write.")
            if self._replaceable_version:
                self._require_replaceable(overwrite)
            self._probe_directory()
        except OSError as error:
            cause = paths.describe_write_error(error, self.path)
            raise InputError(f"{self.path} cannot be written: {cause}") from error

    def require_space(self, size_bytes: int) -> None:
        """Raise InputError unless the disk has `size_bytes` and a margin free."""
        if (free := get_free_bytes(self.path)) < size_bytes + DISK_MARGIN_BYTES:
            raise InputError(
                f"Too little disk space for {self.path}: it needs {size_bytes / 1e9:.2f} GB and a "
                f"margin of {DISK_MARGIN_BYTES / 1e9:.1f} GB, but {free / 1e9:.2f} GB are free."
            )

    @contextmanager
    def write(self, size_bytes: int = 0) -> Iterator[Path]:
        """Yield a temporary path, and publish it on success. A later call replaces the result.

        A `size_bytes` above zero is first checked against the free disk space.
        """
        if size_bytes:
            self.require_space(size_bytes)
        temporary_path = _make_temporary_path(self.path)
        try:
            with translate_write_errors(self.path, temporary_path):
                self.path.parent.mkdir(parents=True, exist_ok=True)
                yield temporary_path
                with temporary_path.open("r+b") as file:
                    os.fsync(file.fileno())
        except BaseException:
            with suppress(OSError):
                temporary_path.unlink()
            raise
        self.publish(temporary_path)

    def publish(self, finished_path: Path) -> None:
        """Rename a complete, closed file in the same directory to `path`; it is never deleted."""
        deadline = time.monotonic() + PUBLISH_TIMEOUT_S
        while True:
            try:
                conflict = self._find_conflict() or self._rename_to_target(finished_path)
            except OSError as error:
                if isinstance(error, PermissionError) and time.monotonic() < deadline:
                    time.sleep(0.05)
                    continue
                cause = paths.describe_write_error(error, self.path)
                conflict = f"{self.path} could not be written: {cause}"
            break
        kept_path = self._rename_to_unused_path(finished_path) if conflict else None
        paths.sync_directory(self.path.parent)
        if conflict:
            raise OutputConflictError(f"{conflict} The new file is kept as {kept_path}.", kept_path)

    def _find_conflict(self) -> str | None:
        """Return why `path` must not be written, even with `overwrite`."""
        if self.path.is_dir():
            return f"{self.path} is a directory."
        if self.path.exists() and not self.path.is_file():
            return f"{self.path} is not a regular file."
        if any(_is_read_as_input(self.path, source) for source in self._inputs):
            return f"{self.path} is also the input."
        if is_being_written(self.path, ignore_own_reservation=True):
            return f"{self.path} is in use by another labapp."
        return None

    def _require_replaceable(self, overwrite: bool) -> None:
        if not overwrite:
            raise InputError(f"{self.path} exists already. Name another file, or pass `overwrite`.")
        if self.path.exists() and not os.access(self.path, os.W_OK):
            raise InputError(f"{self.path} is read-only. Name another file to write.")
        if sys.platform == "win32":  # fails if the file is open, or if its ACL forbids deletion
            self.path.rename(self.path)

    def _probe_directory(self) -> None:
        """Create and delete a file, since `os.access` ignores ACLs and invalid names."""
        parent = paths.find_existing_parent(self.path)
        if not parent.is_dir():
            raise InputError(f"{self.path} cannot be written: {parent} is not a directory.")
        first, *rest = self.path.absolute().relative_to(parent).parts
        probe = _make_temporary_path(parent / first)
        if not rest:
            probe.touch(exist_ok=False)
            probe.unlink()
            return
        try:
            directory = probe.joinpath(*(part for part in rest[:-1] if part != ".."))
            directory.mkdir(parents=True)
            (directory / self.path.name).touch()
        finally:
            shutil.rmtree(probe, ignore_errors=True)

    def _rename_to_target(self, finished_path: Path) -> str | None:
        """Rename `finished_path` to `path`, or return the conflict."""
        try:
            if self._replaceable_version and _read_version(self.path) == self._replaceable_version:
                finished_path.replace(self.path)
            else:
                paths.rename_without_replacing(finished_path, self.path)
        except FileExistsError:
            return f"{self.path} was created or changed during the job, and was not replaced."
        self._replaceable_version = _read_version(self.path)
        return None

    def _rename_to_unused_path(self, finished_path: Path) -> Path:
        with suppress(OSError):
            for number in itertools.count(1):
                ending = f"-{number}{self.path.suffix}"
                kept_path = paths.make_sibling_path(self.path, self.path.stem, ending)
                with suppress(FileExistsError):
                    if not is_being_written(kept_path):
                        paths.rename_without_replacing(finished_path, kept_path)
                        return kept_path
        return finished_path


@contextmanager
def translate_write_errors(path: Path, temporary_path: Path | None = None) -> Iterator[None]:
    """Translate an OSError into a LabError about `path`, unless it names an unrelated file."""
    try:
        yield
    except OSError as error:
        own_paths = (path, temporary_path, *path.parents)
        if isinstance(error.filename, str) and Path(error.filename) not in own_paths:
            raise
        raise LabError(
            f"Writing to {path} failed: {paths.describe_write_error(error, path)}"
        ) from error


def get_free_bytes(path: Path) -> int:
    """Return the free space where `path` would be written; its directory need not exist yet."""
    return shutil.disk_usage(paths.find_existing_parent(path)).free


def _make_temporary_path(path: Path) -> Path:
    return paths.make_sibling_path(path, path.name, f".{secrets.token_hex(3)}.part")


def _read_version(path: Path) -> tuple[int, ...] | None:
    """Return values that change when `path` is swapped or modified, or None if it is absent."""
    if not os.path.lexists(path):
        return None
    status = path.lstat()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def _is_read_as_input(path: Path, source: Path) -> bool:
    if not source.is_dir():
        return paths.is_same_file(path, source)
    return (
        path.exists()
        and any(paths.is_same_file(parent, source) for parent in path.resolve().parents)
        and (mimetypes.guess_type(f"file{path.suffix}")[0] or "").startswith("image/")
    )
