"""`labapp adjust`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from labapp.cli import options, output


def run_command(
    source: Annotated[Path, Argument(metavar="RESULT", help="An FPM or DPC result.")],
    out: Annotated[Path, Option(help="The result file to write.")],
    refocus_um: Annotated[float, Option(help="Move the plane of focus this far.")] = 0,
    flatten_phase: Annotated[
        bool, Option("--flatten-phase", help="Remove the background's tilt and curvature.")
    ] = False,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Refocus a microscope's result, or flatten its background phase."""
    from labapp import adjust_result

    summary = adjust_result(
        source, out, refocus_um=refocus_um, flatten_phase=flatten_phase, overwrite=overwrite
    )
    output.print_summary(summary, as_json)
