"""Notes on a run. They are stored beside the dataset, which is never opened for writing."""

import os
import re
from pathlib import Path

from labapp.formatting import format_current_time
from labapp.storage.atomic_write import translate_write_errors


def get_notes_path(dataset: str | os.PathLike[str]) -> Path:
    """Return the path of the text file with the notes on `dataset`."""
    return Path(f"{Path(dataset)}.notes.txt")


def add_note(dataset: str | os.PathLike[str], text: str) -> None:
    """Append a note: the time, a tab and the text, whose further lines start with a tab."""
    if lines := text.strip().splitlines():
        path, now = get_notes_path(dataset), format_current_time()
        with translate_write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)  # the run may not have begun yet
            with path.open("a", encoding="utf-8", errors="replace") as file:
                file.write("\n" + "\n\t".join([f"{now}\t{lines[0]}", *lines[1:]]))


def read_notes(dataset: str | os.PathLike[str]) -> list[tuple[str, str]]:
    """Return each note's time and text, oldest first. A manually added line has no time."""
    path = get_notes_path(dataset)
    content = path.read_text("utf-8-sig", errors="replace") if path.is_file() else ""
    notes = re.findall(r"^(?:(\d{4}-\S+)\t)?(.+(?:\n\t.*)*)", content, re.MULTILINE)
    return [(time, text.replace("\n\t", "\n")) for time, text in notes]
