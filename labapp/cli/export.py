"""`labapp export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from labapp.cli import options, output

KINDS_HELP = "tiff, png, npz, mat, csv, ptylab (.hdf5) or sisprnet (.h5)."


def run_command(
    source: Annotated[Path, Argument(metavar="FILE", help="A dataset or a result.")],
    out: Annotated[Path, Option(help="The file to write.")],
    kind: Annotated[str | None, Option(help=KINDS_HELP, show_default="by the suffix")] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Write a dataset or a result for Fiji, NumPy, MATLAB, a spreadsheet, PtyLab or SiSPRNet."""
    from labapp.export import export

    with output.show_progress() as on_progress:
        summary = export(source, out, kind, overwrite, on_progress)
    output.print_summary(summary, as_json)
    output.warn_of_exclusions(summary["refused"])
