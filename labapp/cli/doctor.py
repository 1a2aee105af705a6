"""`labapp doctor`."""

from pathlib import Path
from typing import Annotated

from typer import Context, Exit, Option

from labapp.cli import options
from labapp.cli.output import print_summary


def run_command(
    context: Context,
    profile_file: options.ProfileFile = None,
    directory: Annotated[Path, Option("--folder", help="Where datasets will be written.")] = Path(),
    write_profile: Annotated[Path | None, Option(help="Write a profile of these devices.")] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Check SDKs, devices, screens, ports, disk and GPU, and give a remedy for each problem."""
    from labapp.diagnostics import doctor as checks
    from labapp.profile import Profile, get_default_profile_path
    from labapp.storage.atomic_write import OutputFile

    output = OutputFile(write_profile, overwrite, inputs=[profile_file]) if write_profile else None
    profile = Profile.read_or_default(profile_file, simulate=False)
    results, detected = checks.run_checks(profile, directory)
    results = [
        result._replace(remedy=options.substitute_option_names(result.remedy, context.command))
        for result in results
    ]
    is_healthy = all(result.ok for result in results)
    if output:
        checks.write_profile(output, detected)
    if as_json:
        print_summary({"ok": is_healthy, "findings": [r._asdict() for r in results]}, as_json)
    else:
        for result in results:
            print(f"{'ok' if result.ok else 'PROBLEM':<8} {result.subject}: {result.text}")
            if result.remedy:
                print(f"{'':<8} {result.remedy}")
        if write_profile:
            default_path = get_default_profile_path()
            print(f"Wrote {write_profile}. Pass it with --profile, or save it as {default_path}.")
    raise Exit(0 if is_healthy else 1)
