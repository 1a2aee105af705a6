"""Recognises labapp's own exports when they are read as stacks."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from labapp.images.directories import TIFF_SUFFIXES
from labapp.images.files import open_pages
from labapp.images.tiff import TiffPages
from labapp.importers.containers import Contents
from labapp.storage.hdf5 import translate_read_errors
from labapp.storage.layout import OBJECT_PHASE
from models.common.errors import InputError

_SINGLE_COLOURS: list[list[str]] = [[], ["red"], ["green"], ["blue"]]


def read_export_header(path: Path) -> dict[str, Any]:
    """Return the JSON on the last line of a TIFF's ImageJ Info; empty for any other file."""
    if path.suffix.lower() in TIFF_SUFFIXES and path.is_file():
        with translate_read_errors(path), suppress(json.JSONDecodeError):
            if isinstance(pages := open_pages(path), TiffPages):
                header = json.loads(pages.info.rpartition("\n")[2])
                return header if isinstance(header, dict) else {}
    return {}


def reject_unsuitable_export(contents: Contents, header: dict[str, Any], path: Path) -> None:
    """Reject exported results, and SLM frames, which need the bench's own forward model."""
    plan, names = header.get("plan"), contents.keys()
    is_plain_fpm = not isinstance(plan, dict) or (
        plan.get("mode") == "fpm" and plan.get("colours", []) in _SINGLE_COLOURS
    )
    is_colour = "colour_exposure_factor" in names and "wavelength_m" not in names
    has_own_model = "simulated" in names and names & {OBJECT_PHASE, "dpc_led_mask"}
    if not is_plain_fpm or is_colour or has_own_model:
        raise InputError(
            f"{path} is an export of a DPC, colour, defocus or CDP dataset, which is not a plain "
            "stack. Reconstruct the dataset (.h5) that it was exported from."
        )
    if {"simulated", "method"} <= header.keys() or {"simulated", "phase", "amplitude"} <= names:
        raise InputError(f"{path} holds a result, not frames. Reconstruct its dataset (.h5).")
