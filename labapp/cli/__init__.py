"""The command line. Commands import their dependencies lazily, so that each starts quickly."""

import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import typer

from labapp.cli import start
from labapp.cli.options import substitute_option_names
from labapp.cli.output import print_to_stderr
from labapp.cli.streams import configure_streams, flush_stdout
from labapp.signals import interrupt_on_stop_signals
from models.common.errors import InputError, describe_error

_COMMANDS = (
    "acquire calibrate reconstruct adjust train train-denoiser evaluate info verify export doctor"
)
"""Each is the function `run_command` in the module of the same name."""

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
app.callback(invoke_without_command=True)(start.run_command)
for name in _COMMANDS.split():
    app.command(name)(import_module(f"labapp.cli.{name.replace('-', '_')}").run_command)


def main(arguments: list[str] | None = None) -> None:
    """Exit with 0 on success, 2 for a usage error or invalid input, and 1 otherwise."""
    arguments = _read_arguments() if arguments is None else arguments
    with configure_streams(), interrupt_on_stop_signals():
        try:
            _invoke_app(arguments)
        except KeyboardInterrupt:
            print_to_stderr("Cancelled.")
            sys.exit(1)
        except Exception as error:
            if (message := describe_error(error)) is None:
                raise
            group = typer.main.get_group(app)
            command = group.commands.get("".join(arguments[:1]), group)
            print_to_stderr(f"Error: {substitute_option_names(message, command, arguments)}")
            sys.exit(2 if isinstance(error, InputError) else 1)


def _read_arguments() -> list[str]:
    """Return the arguments as typed, since Typer would expand `b[1].csv` to `b1.csv` on Windows."""
    # PowerShell does not expand the ~ of a home directory.
    prefixes = ("~/", "~\\") if sys.platform == "win32" else ()
    return [str(Path(a).expanduser()) if a.startswith(prefixes) else a for a in sys.argv[1:]]


def _invoke_app(arguments: list[str]) -> None:
    try:
        app(arguments, prog_name="labapp")
    except SystemExit as system_exit:
        if system_exit.code == 130:  # Typer's exit status for KeyboardInterrupt
            raise KeyboardInterrupt from None
        flush_stdout()
        raise
    finally:
        with suppress(OSError):
            flush_stdout()
