"""Command output: results on standard output, everything else on standard error."""

import json
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from labapp.formatting import format_value
from models.common.progress import Progress, ProgressCallback


def print_to_stderr(text: str) -> None:
    """Print a line that is not part of the command's result."""
    print(text, file=sys.stderr, flush=True)


def print_summary(summary: Mapping[str, Any], as_json: bool) -> None:
    """Print `summary` as one JSON object, or as one line for each value."""
    if as_json:
        print(json.dumps(_convert_to_json(summary), allow_nan=False))
        return
    rows = dict(_flatten_keys(summary))
    width = max(map(len, rows))
    for name, value in rows.items():
        print(f"{name:<{width}}  {format_value(value)}")


def print_table(rows: Sequence[Mapping[str, Any]], columns: Sequence[str]) -> None:
    """Print one line for each row, without truncation and without interpreting markup."""
    from rich.console import Console
    from rich.table import Table

    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(format_value(row.get(name, "")) for name in columns))
    for line in Console(width=sys.maxsize, markup=False, emoji=False).render_lines(
        table, pad=False
    ):
        print("".join(segment.text for segment in line).rstrip())


def warn_of_exclusions(causes: Mapping[int, str]) -> None:
    """Print one line to stderr, given the cause for each excluded index."""
    for index, cause in list(causes.items())[:1]:
        print_to_stderr(f"Warning: {len(causes)} left out, starting with index {index}. {cause}")


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    """Yield a callback that draws a progress bar on a terminal, and always reports a pause."""
    from rich import console, progress

    stderr, previous = console.Console(stderr=True), Progress[Any]("")
    description = progress.TextColumn("{task.description}", markup=False)
    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
    with progress.Progress(
        description, *columns, console=stderr, transient=True, disable=not stderr.is_terminal
    ) as bar:
        task = bar.add_task("", total=None)

        def update_bar(current: Progress[Any]) -> None:
            nonlocal previous
            if current.pause_reason and not previous.pause_reason:
                print_to_stderr(f"Paused: {current.pause_reason}")
            update = bar.update if current.stage == previous.stage else bar.reset
            update(
                task, total=current.total or None, completed=current.done, description=current.stage
            )
            previous = current

        yield update_bar


def _convert_to_json(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _convert_to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_json(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, str | int | None) else str(value)


def _flatten_keys(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _flatten_keys(value, f"{prefix}{name}.")
        elif value is not None:
            yield f"{prefix}{name}", value
