"""The output path of a new dataset. An existing file stays until the new one is complete."""

import itertools
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from labapp.bench import Bench
from labapp.images import list_source_paths
from labapp.locks import is_being_written
from labapp.plan import Plan
from labapp.profile import get_default_profile_path
from labapp.storage import notes
from labapp.storage.atomic_write import OutputConflictError, OutputFile, translate_write_errors
from labapp.storage.paths import make_sibling_path


class DatasetDestination:
    """`path` is validated on first use, against `inputs` and the files of `bench` and `plan`."""

    def __init__(
        self, path: Path, overwrite: bool, bench: Bench, plan: Plan, inputs: Iterable[Path | None]
    ) -> None:
        self.path, self._overwrite = path, overwrite
        self.staging_path: Path | None = None
        """The dataset's path until `publish_dataset`, if another file is at `path`."""
        self._inputs = [*inputs, get_default_profile_path(), bench.latest_calibration_path]
        self._inputs += [bench.calibration_file, *list_source_paths(plan.images)]

    def require_space(self, size_bytes: int) -> None:
        """Raise InputError unless a dataset of `size_bytes` may be written, beside any old one."""
        self._output_file.require_space(size_bytes)

    def create_dataset(self, write: Callable[[Path], None]) -> Path:
        """Create the empty dataset by calling `write` on a temporary path; return its path."""
        output = self._output_file
        if os.path.lexists(self.path):
            output = OutputFile(_find_free_path(self.path, self.path.stem, "new", self.path.suffix))
            self.staging_path = output.path
        try:
            with output.write() as temporary_path:
                write(temporary_path)
        except OutputConflictError as error:
            self.staging_path = error.kept_path
        return self.staging_path or self.path

    def publish_dataset(self, staging_path: Path) -> Path:
        """Move the complete dataset and its notes to `path`, and return that.

        The replaced dataset's notes are kept under another name, and its report is deleted.
        """
        notes_path, new_notes_path = map(notes.get_notes_path, (self.path, staging_path))
        old_notes_path = _find_free_path(self.path, self.path.name, "replaced", ".notes.txt")
        _move_if_present(notes_path, old_notes_path)
        try:
            self._output_file.publish(staging_path)
        except OutputConflictError as error:
            _move_if_present(old_notes_path, notes_path)
            _move_if_present(new_notes_path, notes.get_notes_path(error.kept_path or ""))
            raise
        self.staging_path = None
        _move_if_present(new_notes_path, notes_path)
        with suppress(OSError):
            Path(f"{self.path}.report.html").unlink()
        return self.path

    @cached_property
    def _output_file(self) -> OutputFile:
        return OutputFile(self.path, self._overwrite, self._inputs)


def _find_free_path(path: Path, stem: str, label: str, suffix: str) -> Path:
    """Return a sibling of `path` that is unused, and has no notes of an earlier dataset."""
    labels = itertools.chain([label], (f"{label}-{number}" for number in itertools.count(2)))
    candidates = (make_sibling_path(path, stem, f"-{label}{suffix}") for label in labels)
    return next(
        candidate
        for candidate in candidates
        if not any(map(os.path.lexists, (candidate, notes.get_notes_path(candidate))))
        and not is_being_written(candidate)
    )


def _move_if_present(source: Path, target: Path) -> None:
    if os.path.lexists(source) and not os.path.lexists(target):
        with translate_write_errors(source):
            source.rename(target)
