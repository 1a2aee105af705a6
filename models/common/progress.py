"""The progress callback of every long job."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Progress[Preview]:
    """The state of a job: `done` of `total` steps of `stage`; `total` is 0 if unknown."""

    stage: str
    done: int = 0
    total: int = 0
    pause_reason: str | None = None
    """Set while the job waits for an external condition."""
    preview: Preview | None = None
    """The job's latest intermediate output."""


ProgressCallback = Callable[[Progress[Any]], object]
"""Called on the job's thread. An exception that it raises cancels the job."""


def ignore_progress(progress: Progress[Any]) -> None:
    """The default `ProgressCallback`."""
