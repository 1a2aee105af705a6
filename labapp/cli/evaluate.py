"""`labapp evaluate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from labapp.cli import options, output

METHODS_HELP = "Any of auto, sisprnet, sisprnet+refine, unrolled, lpr, ap and hio, with commas."
IMAGES_HELP = f"What to simulate without INPUT. {options.IMAGES_HELP}"


def run_command(
    source: Annotated[Path | None, Argument(metavar="[INPUT]", help="Labelled frames.")] = None,
    method: Annotated[
        str | None, Option(help=METHODS_HELP, show_default="the networks that suit the frames")
    ] = None,
    weights: options.Weights = None,
    denoiser: options.Denoiser = None,
    device: options.Device = None,
    images: Annotated[
        str | None, Option(help=IMAGES_HELP, show_default="fashion-mnist:test")
    ] = None,
    count: Annotated[int | None, Option(min=1, show_default="all of INPUT, or 1000")] = None,
    calibration: options.LaterCalibration = None,
    table: Annotated[Path | None, Option("--csv", help="Write the table here too.")] = None,
    figure: Annotated[Path | None, Option(help="An image of examples and scores.")] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """PSNR, SSIM and MAE of each method, on a file's frames or under the reference protocol."""
    from labapp.reconstruction import evaluation

    solver_options = options.drop_unset_options(weights=weights, denoiser=denoiser, device=device)
    methods = evaluation.parse_methods(method or "auto", **solver_options)
    with output.show_progress() as on_progress:
        result = evaluation.evaluate(
            source,
            methods,
            images,
            count,
            calibration,
            table,
            figure,
            overwrite,
            on_progress,
            adds_sisprnet=method is None,
        )
    rows = result.summaries
    if as_json:
        origin = source or images or evaluation.REFERENCE_IMAGES
        summary = {"frames_from": origin, "methods": {row["method"]: row for row in rows}}
        output.print_summary(summary, as_json)
    else:
        output.print_table(rows, evaluation.list_columns(rows))
    output.warn_of_exclusions({i: cause for row in rows for i, cause in row["refused"].items()})
    result.save_files()
