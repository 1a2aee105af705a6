"""Formatting of values and commands for the window, the terminal and files."""

import re
import shlex
import sys
from datetime import datetime
from typing import Any


def format_value(value: Any) -> str:
    """Format Booleans as yes or no, sequences with commas, and floats to 4 digits."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list | tuple):
        return ", ".join(map(format_value, value)) or "none"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def format_current_time() -> str:
    """Return the local time in ISO 8601, with its UTC offset."""
    return datetime.now().astimezone().isoformat(timespec="seconds")


def format_command(arguments: list[str]) -> str:
    """Join `arguments` so that the user's shell passes each one on unchanged."""
    quote = _quote_for_windows if sys.platform == "win32" else _quote_for_posix
    return " ".join(map(quote, arguments))


def _quote_for_posix(argument: str) -> str:
    """Bytes that are not UTF-8 cannot be pasted, so `printf` produces them."""
    first, *rest = re.split("([\udc80-\udcff])", argument)
    return shlex.quote(first) + "".join(
        f"\"$(printf '\\{ord(byte) - 0xDC00:o}')\"{shlex.quote(text)}"
        for byte, text in zip(rest[::2], rest[1::2], strict=True)
    )


def _quote_for_windows(argument: str) -> str:
    """Double quotes suit both shells, unless `argument` holds what either expands in them."""
    if re.fullmatch(r"(--)?\w[\w.:\\/-]*", argument):
        return argument
    if re.search('[$`%"\u201c-\u201e]', argument) and not _is_started_from_cmd():
        return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", argument) + "'"
    parts = (re.sub(r'(\\*)("|\Z)', r"\1\1\2\2", part) for part in argument.split("%"))
    return "^%".join(f'"{part}"' for part in parts)


def _is_started_from_cmd() -> bool:
    """Whether the nearest shell among the parent processes is cmd.exe, and not PowerShell."""
    import psutil

    try:
        names = [parent.name().lower() for parent in psutil.Process().parents()]
    except (psutil.Error, OSError):
        return False
    shells = [name for name in names if name in ("cmd.exe", "powershell.exe", "pwsh.exe")]
    return shells[:1] == ["cmd.exe"]
