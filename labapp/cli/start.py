"""`labapp` without a command: the window, or the self-test."""

import os
from typing import Annotated

from typer import Context, Exit, Option

from labapp import __version__
from labapp.cli import options, output
from models.common.errors import InputError, LabError


def run_command(
    context: Context,
    simulate: options.Simulate = False,
    headless: Annotated[bool, Option("--headless", help="With --simulate: the self-test.")] = False,
    flaws: options.Flaws = None,
    calibration: options.BenchCalibration = None,
    device: options.Device = None,
    profile_file: options.ProfileFile = None,
    as_json: options.Json = False,
    version: Annotated[bool, Option("--version", help="Print the version.")] = False,
) -> None:
    """Acquire phase-retrieval datasets and reconstruct them. With no command, open the window."""
    if version:
        print(__version__)
        raise Exit
    if context.invoked_subcommand:
        if any(context.params.values()) or flaws is not None:
            raise InputError(f"Put the options after the command '{context.invoked_subcommand}'.")
        return
    from labapp.diagnostics.qt_libraries import describe_missing_libraries, has_display
    from labapp.profile import Profile, resolve_profile_path

    profile_file = resolve_profile_path(profile_file, simulate)
    profile = Profile.read_or_default(profile_file, simulate)
    if device is not None:
        from models.common.device import resolve_device

        resolve_device(device)  # the window would report it only at the first reconstruction
    if flaws is not None and not simulate:
        raise InputError("--flaws applies to the simulated bench: pass --simulate too.")
    if simulate and (headless or os.environ.get("CI") or not has_display()):
        from labapp.diagnostics.self_test import MIN_PSNR_DB, run_self_test

        if calibration not in (None, "none"):
            raise InputError("The self-test takes no --calibration; omit it.")
        with output.show_progress() as on_progress:
            summary = run_self_test(profile, flaws, on_progress, device)
        output.print_summary(summary, as_json)
        if not summary["passed"]:
            raise LabError(f"Not every frame was reconstructed to a mean of {MIN_PSNR_DB} dB.")
    elif headless or not has_display():
        raise InputError("Without a window, name a command or pass --simulate; see --help.")
    elif as_json:
        raise InputError("The window prints no summary: omit --json, or name a command.")
    elif remedy := describe_missing_libraries():
        raise LabError(remedy)
    else:
        from labapp.bench import DEVICE_KINDS
        from labapp.gui.app import show_window
        from labapp.gui.bench_controller import BenchOptions

        simulated = frozenset(DEVICE_KINDS if simulate else ())
        keywords = options.drop_unset_options(
            flaws=flaws, calibration=calibration or None, profile_file=profile_file, device=device
        )
        show_window(BenchOptions(profile, simulated, **keywords))
