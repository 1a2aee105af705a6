"""The locations of the files that the window writes."""

from datetime import datetime
from itertools import count
from pathlib import Path

import platformdirs

from labapp.gui.saved_settings import load_setting


def get_log_path() -> Path:
    """Return the path of the window's log file."""
    return platformdirs.user_log_path("labapp", appauthor=False) / "labapp.log"


def get_output_directory() -> Path:
    """Return the last dataset's directory if it still exists, else the default."""
    last = load_setting("window/folder", "")
    default = platformdirs.user_documents_path() / "labapp"
    return Path(last) if last and Path(last).is_dir() else default


def make_unique_path(stem: str, suffix: str = ".h5", directory: Path | None = None) -> Path:
    """Return an unused, timestamped path in `directory`, by default the output directory."""
    directory, stem = directory or get_output_directory(), f"{stem}-{datetime.now():%Y%m%d-%H%M}"
    paths = (directory / f"{stem}{f'-{index}' * (index > 1)}{suffix}" for index in count(1))
    return next(path for path in paths if not path.exists())
