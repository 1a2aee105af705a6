"""Datasets and results in the formats of other programs."""

from os import PathLike
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from labapp.export.source import open_source
from labapp.storage.atomic_write import OutputFile
from models.common.errors import InputError
from models.common.progress import ProgressCallback, ignore_progress

EXPORT_KINDS = {
    "tiff": ("TIFF stack for Fiji", ".tif"),
    "png": ("PNG figure", ".png"),
    "npz": ("NumPy arrays", ".npz"),
    "mat": ("MATLAB arrays", ".mat"),
    "csv": ("CSV table", ".csv"),
    "ptylab": ("PtyLab's FPM layout", ".hdf5"),
    "sisprnet": ("SiSPRNet authors' layout", ".h5"),
}
"""Each kind's title and suffix. Its module here has `write_file(source, output)`."""


def export(
    source: str | PathLike[str],
    out: str | PathLike[str],
    kind: str | None = None,
    overwrite: bool = False,
    on_progress: ProgressCallback = ignore_progress,
) -> dict[str, Any]:
    """Write a dataset's finished frames, or a result, as `kind`; by default the suffix selects it.

    Unconfirmed and damaged frames are excluded, and listed with the cause under `refused`.
    """
    source, out = Path(source), Path(out)
    kinds = {suffix: name for name, (_, suffix) in EXPORT_KINDS.items()} | {".tiff": "tiff"}
    if not (kind := kind.lower() if kind else kinds.get(out.suffix.lower())):
        raise InputError(f"End {out.name} in one of {', '.join(kinds)}, or pass `kind`.")
    if kind not in EXPORT_KINDS:
        raise InputError(f"There is no kind '{kind}'; the kinds are {', '.join(EXPORT_KINDS)}.")
    writer = resolve_name(f"{__name__}.{kind}")  # lazy: some load Matplotlib or PyTorch
    output = OutputFile(out, overwrite, [source])
    with open_source(source, on_progress) as contents:
        writer.write_file(contents, output)
    return {
        "file": str(out),
        "kind": kind,
        "frames" if contents.dataset else "objects": len(contents),
        "simulated": contents.simulated,
        "pixel_um": contents.pixel_um.get(contents.channels[0]),
        "size_bytes": out.stat().st_size,
        "refused": contents.excluded,
    }
