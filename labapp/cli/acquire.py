"""`labapp acquire`."""

import time
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Option

from labapp.cli import options
from labapp.cli.output import print_summary, print_to_stderr, show_progress
from labapp.signals import handle_stop_signals
from models.common.errors import InputError, LabError

if TYPE_CHECKING:
    from labapp import Run

_OPTIONS_BY_FIELD = {
    "phase_range": "--grey-low or --grey-high",
    "illumination": "--led-layout or --led-size",
}


def run_command(
    context: Context,
    out: Annotated[Path | None, Option(help="The dataset to write.")] = None,
    resume: Annotated[Path | None, Option(help="An interrupted dataset to complete.")] = None,
    like: Annotated[Path | None, Option(help="Reuse its plan, bench and calibration.")] = None,
    mode: Annotated[
        str | None, Option(help="defocus, cdp, fpm or dpc.", show_default="defocus")
    ] = None,
    images: Annotated[str | None, Option(help=options.IMAGES_HELP, show_default="sample")] = None,
    count: Annotated[int | None, Option(help="Number of images.", show_default="all")] = None,
    grey_low: options.GreyLow = None,
    grey_high: options.GreyHigh = None,
    defocus_focal_mm: options.Defocus = None,
    masks: Annotated[int | None, Option(help="CDP: masks per image.", show_default="5")] = None,
    led_layout: Annotated[str | None, Option(help="FPM: all (default), grid or rings.")] = None,
    led_size: Annotated[int | None, Option(help="FPM: LEDs per side, or number of rings.")] = None,
    colours: Annotated[
        str | None, Option(help="FPM: such as red,green,blue.", show_default="the profile's")
    ] = None,
    frame_offset_px: Annotated[
        str | None, Option(help="FPM, DPC: ROWS,COLUMNS from the axis to the frames' centre.")
    ] = None,
    exposure_ms: Annotated[float | None, Option(show_default="automatic")] = None,
    frame_px: Annotated[
        int | None, Option(help="Side of the stored frames.", show_default="a Fourier-plane period")
    ] = None,
    calibration: options.BenchCalibration = None,
    profile_file: options.ProfileFile = None,
    simulate: options.Simulate = False,
    flaws: options.Flaws = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Acquire a dataset, or resume an interrupted one. Ctrl+C stops it and keeps the frames."""
    from labapp import Bench, Dataset, Plan, Profile, Run
    from labapp.acquisition.run import list_simulated_devices
    from labapp.plan import FIELDS_BY_MODE
    from labapp.storage.atomic_write import OutputFile

    fields = options.select_options(context, Plan.model_fields) | options.drop_unset_options(
        phase_range=options.drop_unset_options(grey_low=grey_low, grey_high=grey_high),
        illumination=options.drop_unset_options(layout=led_layout, size=led_size),
    )
    if calibration == "":
        raise InputError("--calibration is empty. Name a calibration file, or none.")
    is_valid_resume = not (out or like or fields or overwrite or calibration is not None)
    if not (is_valid_resume if resume else out and not (like and fields)):
        raise InputError(
            "Pass --out for a new dataset, or --resume, which keeps its own plan, as --like does."
        )
    keywords: dict[str, Any] = {"path": out, "overwrite": overwrite, "inputs": [like, profile_file]}
    if existing_path := resume or like:
        if out:
            OutputFile(out, overwrite, [like])
        with Dataset(existing_path) as dataset:
            header, is_complete = dataset.header, dataset.is_complete
        if resume and is_complete:
            print_summary(
                {"path": resume, "complete": True, "simulated": header.simulated}, as_json
            )
            return
        bench = Bench(
            Profile.read(profile_file) if profile_file else header.profile,
            simulate or list_simulated_devices(header),
            flaws=header.flaws if flaws is None else flaws,
            calibration="none" if resume else calibration or header.calibration or "none",
        )
        # In FPM the digest covers the LED positions, which another calibration may correct.
        digest = None if header.plan.uses_leds else header.images_sha256
        plan, keywords["images_sha256"] = header.plan, digest
    else:
        plan = Plan.parse(fields, "In the options")
        if unused := set(fields) - FIELDS_BY_MODE[plan.mode] - {"mode", "exposure_ms", "frame_px"}:
            names = _OPTIONS_BY_FIELD.get(min(unused), f"`{min(unused)}`")
            raise InputError(f"{names} does not apply to --mode {plan.mode}.")
        bench = options.open_bench(profile_file, simulate, flaws, calibration)

    with bench:
        run = Run.resuming(bench, resume) if resume else Run(bench, plan, **keywords)
        if led_size:
            _validate_led_size(run, led_size)
        run.require_ready()
        print_to_stderr(f"{'Simulated: ' if run.simulated else ''}{run.estimate}")
        start_time = time.perf_counter()
        with show_progress() as on_progress, handle_stop_signals(run.cancel):
            outcome = run.execute(on_progress)
    if outcome.complete and outcome.path != (out or resume):
        print_to_stderr(
            f"The dataset was renamed during the run. Its frames are safe in {outcome.path}."
        )
    status = {"complete": outcome.complete, "seconds": time.perf_counter() - start_time}
    report_path = _try_write_report(run.path) if run.begun else None
    print_summary(asdict(outcome) | status | {"report": report_path}, as_json)
    if not outcome.complete:
        raise LabError(f"Cancelled. {run.format_resume_hint()}")


def _validate_led_size(run: "Run", led_size: int) -> None:
    """Raise InputError if a smaller `led_size` already selects all LEDs of the layout."""
    from models.lpr.fpm.illumination import plan_illumination

    def count_leds(size: int | None) -> int:
        illumination, bench = run.plan.illumination.updated(size=size), run.bench
        sequence = plan_illumination(illumination, bench.profile.microscope, bench.led_positions_mm)
        return len(sequence.leds)

    if led_size > 1 and count_leds(led_size - 1) == count_leds(None):
        raise InputError(
            f"--led-size {led_size} exceeds the LED array. Omit it to use the largest."
        )


def _try_write_report(dataset_path: Path) -> Path | None:
    from labapp.export.report import write_report

    try:
        return write_report(dataset_path)
    except Exception as error:  # a failed report must not suggest that frames were lost
        print_to_stderr(f"The dataset is safe, but its report could not be written: {error}")
        return None
