"""`labapp calibrate`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from labapp.cli import options, output
from labapp.signals import handle_stop_signals
from models.common.errors import InputError, LabError

DEFAULT_STEPS = "sensor,camera,settling,stop,response,model,defocus"


def run_command(
    out: Annotated[Path, Option(help="The calibration file to write.")],
    steps: Annotated[
        str | None, Option(help="A subset, or leds for the LED array.", show_default=DEFAULT_STEPS)
    ] = None,
    source: Annotated[Path | None, Option("--from", help="Fit the model to this dataset.")] = None,
    figure: Annotated[Path | None, Option(help="An image of every step's plots.")] = None,
    calibration: options.BenchCalibration = None,
    device: options.Device = None,
    profile_file: options.ProfileFile = None,
    simulate: options.Simulate = False,
    flaws: options.Flaws = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Calibrate the bench. Later runs on it use the result, until it becomes stale."""
    from calibration.record import Calibration
    from labapp.calibration_run import STEP_TITLES, CalibrationRun, calibrate_from
    from labapp.profile import resolve_profile_path
    from labapp.storage.atomic_write import OutputFile

    profile_path = None if source else resolve_profile_path(profile_file, simulate)
    if figure:
        from labapp.export import figures

        figures.get_format(figure)
        if figure.resolve() == out.resolve():
            raise InputError(f"--figure and --out both name {out}; name two files.")
        calibration_path = None if calibration in ("latest", "none") else calibration
        figure_output = OutputFile(figure, overwrite, [source, profile_path, calibration_path])
    result: Calibration | None
    if source:
        if steps is not None or calibration or profile_file or simulate or flaws is not None:
            raise InputError("--from takes the bench from the dataset; omit the bench's options.")
        result = calibrate_from(source, out, overwrite, device=device)
    else:
        with options.open_bench(profile_file, simulate, flaws, calibration) as bench:
            names = (DEFAULT_STEPS if steps is None else steps).lower().replace(",", " ").split()
            run = CalibrationRun(bench, out, names, overwrite, inputs=[profile_path], device=device)
            with output.show_progress() as on_progress, handle_stop_signals(run.cancel):
                result = run.execute(on_progress)
    if result is None:
        raise LabError("Cancelled; the bench keeps its previous calibration.")
    plots = {STEP_TITLES[name]: step.plots for name, step in result.findings.items() if step.plots}
    output.print_summary({"file": out, **result.get_summary()}, as_json)
    if figure and plots:
        title = f"{'Simulated bench, ' * result.simulated}{result.created}"
        figures.save_figure(figures.create_plot_grid(plots, title), figure_output)
    elif figure:
        output.print_to_stderr(f"{figure} was not written, since no step produced a plot.")
    for name, step in result.failures.items():
        raise LabError(
            f"The step '{name}' failed, so this calibration will not be used. {step.text}"
        )
