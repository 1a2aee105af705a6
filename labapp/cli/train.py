"""`labapp train`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Context, Option

from labapp.cli import options, output

DEFAULT_IMAGES = "fashion-mnist:train"


def run_command(
    context: Context,
    out: options.WeightsOut,
    images: Annotated[
        str | None, Option(help=options.IMAGES_HELP, show_default=DEFAULT_IMAGES)
    ] = None,
    dataset: Annotated[Path | None, Option(help="Fine-tune on these labelled frames.")] = None,
    weights: Annotated[str | None, Option(help="Initial weights.")] = None,
    preset: Annotated[
        str, Option(help="compact, general or paper for SiSPRNet; or unrolled.")
    ] = "compact",
    objects: Annotated[str, Option(help="phase-only or magnitude-phase.")] = "phase-only",
    calibration: Annotated[Path | None, Option(help="Simulate this calibrated bench.")] = None,
    grey_low: options.GreyLow = None,
    grey_high: options.GreyHigh = None,
    defocus_focal_mm: options.Defocus = None,
    steps: Annotated[int | None, Option(show_default="18000, or 1200 from trained weights")] = None,
    batch: Annotated[int | None, Option(help="Frames per step.", show_default="512")] = None,
    seed: int = 0,
    device: options.Device = None,
    profile_file: options.ProfileFile = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Train a network from simulation, or SiSPRNet on a dataset. Run it again to resume."""
    from labapp import training
    from labapp.profile import Profile, resolve_profile_path
    from models.common import distributed

    values = options.select_options(context, training.TrainingJob.model_fields)
    values["recipe"] = options.select_options(context, ["preset", "steps", "batch", "seed"])
    phase_range = options.drop_unset_options(grey_low=grey_low, grey_high=grey_high)
    if plan := options.drop_unset_options(
        images=images, phase_range=phase_range, defocus_focal_mm=defocus_focal_mm
    ):
        values["plan"] = {"images": DEFAULT_IMAGES} | plan
    if not (dataset or calibration or preset == "unrolled"):
        profile_file = resolve_profile_path(profile_file, simulate=False)
    if profile_file:
        values["profile"] = Profile.read(profile_file)
    job = training.TrainingJob.parse(values, "In the options")
    with distributed.open_process_group(), output.show_progress() as on_progress:
        result = training.train(job, overwrite, on_progress, inputs=[profile_file])
        if distributed.get_rank() == 0:
            output.print_summary(asdict(result), as_json)
            output.warn_of_exclusions(result.refused)
