"""Standard streams that accept any text, and a standard error that may disappear."""

import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, suppress
from typing import Any, TextIO, cast


@contextmanager
def configure_streams() -> Iterator[None]:
    """Write UTF-8 when redirected, and escape what cannot be encoded."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(
                encoding=None if stream.isatty() else "utf-8", errors="backslashreplace"
            )
    with redirect_stderr(cast(TextIO, _OptionalStream(sys.stderr or io.StringIO()))):
        yield


def flush_stdout() -> None:
    """Raise OSError now if standard output fails, and not again when Python exits."""
    try:
        print(end="", flush=True)
    except OSError:
        _redirect_to_null(sys.stdout)
        raise


class _OptionalStream:
    """Drops its output once the terminal or pipe is closed, so that cleanup still runs."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._call_stream(lambda: self._stream.write(text))
        return len(text)

    def flush(self) -> None:
        self._call_stream(self._stream.flush)

    def _call_stream(self, operation: Callable[[], object]) -> None:
        try:
            operation()
        except OSError:
            _redirect_to_null(self._stream)


def _redirect_to_null(stream: TextIO) -> None:
    with suppress(OSError), open(os.devnull, "wb") as null:  # noqa: PTH123
        os.dup2(null.fileno(), stream.fileno())
