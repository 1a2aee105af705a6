"""`labapp reconstruct`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from labapp.cli import options, output

StackOption = partial(Option, rich_help_panel="Stacks from other programs")
CdiOption = partial(Option, rich_help_panel="CDI stacks")
FpmOption = partial(Option, rich_help_panel="FPM stacks")


def run_command(
    context: Context,
    source: Annotated[Path, Argument(metavar="INPUT", help="A dataset, a stack or a directory.")],
    out: Annotated[Path | None, Option(help="The result file; without it, only a summary.")] = None,
    method: Annotated[
        str | None,
        Option(help="auto, sisprnet, unrolled, lpr, ap or hio.", show_default="auto"),
    ] = None,
    refine: Annotated[bool, Option("--refine", help="Fit SiSPRNet's output to the frame.")] = False,
    weights: options.Weights = None,
    real: Annotated[bool, Option("--real", help="The object is real and non-negative.")] = False,
    denoiser: options.Denoiser = None,
    seed: Annotated[int | None, Option(min=0, help="Of CDI's starts.", show_default="0")] = None,
    device: options.Device = None,
    calibration: options.LaterCalibration = None,
    dataset: Annotated[str | None, StackOption(help="The array or group of the frames.")] = None,
    modality: Annotated[str | None, StackOption(help="cdp, cdi or fpm.")] = None,
    frame_axis: Annotated[int | None, StackOption(help="The axis that indexes frames.")] = None,
    data_type: Annotated[str | None, StackOption(help="intensity or amplitude.")] = None,
    dark: Annotated[str | None, StackOption(help="The dark level, or dark images.")] = None,
    saturation: Annotated[float | None, StackOption(help="The level of clipping.")] = None,
    valid: Annotated[Path | None, StackOption(help="An image that is 0 at bad pixels.")] = None,
    channel: Annotated[str | None, StackOption(help="red, green or blue.")] = None,
    bayer: Annotated[str | None, StackOption(help="rggb, bggr, grbg, gbrg or none.")] = None,
    support: Annotated[Path | None, CdiOption(help="An image of the support.")] = None,
    centre_px: Annotated[str | None, CdiOption(help="ROW,COLUMN of the zero frequency.")] = None,
    frames_as: Annotated[str | None, CdiOption(help="exposures or objects.")] = None,
    leds: Annotated[Path | None, FpmOption(help="The LED table.")] = None,
    led_grid: Annotated[str | None, FpmOption(help="In place of a table: 15, or 9x11.")] = None,
    led_pitch_mm: Annotated[float | None, FpmOption(help="Of that grid.")] = None,
    led_distance_mm: Annotated[float | None, FpmOption(help="To the sample.")] = None,
    led_orientation: Annotated[
        str | None,
        FpmOption(help="Of the table, such as negate or flip-rows.", show_default="searched"),
    ] = None,
    wavelength_nm: Annotated[float | None, FpmOption(help="Of the LEDs.")] = None,
    na: Annotated[float | None, FpmOption(help="Of the objective.")] = None,
    pixel_um: Annotated[float | None, FpmOption(help="The pixel size at the sample.")] = None,
    defocus_um: Annotated[float | None, FpmOption(help="Approximate, with its sign.")] = None,
    profile: Annotated[Path | None, FpmOption(help="The geometry from a profile.")] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Reconstruct every object in a file, and score those whose ground truth it holds."""
    import labapp
    from labapp.storage.atomic_write import OutputFile

    values = options.select_options(context, labapp.StackHints.model_fields)
    hints = labapp.StackHints.parse(values, "In the options") if values or profile else None
    if hints and profile:
        if out:  # `hints` holds the profile's values, not its path
            OutputFile(out, overwrite, [profile])
        hints = hints.apply_profile(labapp.Profile.read(profile))
    names = "method refine weights real denoiser seed led_orientation device calibration overwrite"
    keywords = options.select_options(context, names.split())
    with output.show_progress() as on_progress:
        summary = labapp.reconstruct(source, out, hints=hints, watch=on_progress, **keywords)
    output.print_summary(summary, as_json)
    output.warn_of_exclusions(summary["refused"])
    if note := (summary.get("settings") or {}).get("geometry_note"):
        output.print_to_stderr(f"Warning: {options.substitute_option_names(note, context.command)}")
    if count := summary["not_fitting"]:
        warning = f"Warning: {count} of the results have a high residual."
        advice = options.substitute_option_names(summary.get("advice") or "", context.command)
        output.print_to_stderr(f"{warning} {advice}".rstrip())
