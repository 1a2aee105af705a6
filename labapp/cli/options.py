"""Options that several commands share, and their names in messages."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from labapp.cli.output import print_to_stderr

if TYPE_CHECKING:
    from labapp.bench import Bench

File = Annotated[Path, Argument(metavar="FILE")]
Json = Annotated[bool, Option("--json", help="Print one summary object.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the output file if it exists.")]
Simulate = Annotated[bool, Option("--simulate", help="Use the simulated bench.")]
ProfileFile = Annotated[Path | None, Option("--profile", help="The bench's TOML profile.")]
Flaws = Annotated[int | None, Option(min=0, metavar="SEED", help="Simulate imperfections too.")]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N.", show_default="the GPU if any")]
BenchCalibration = Annotated[
    str | None, Option(help="A calibration file, or none.", show_default="the bench's latest")
]
LaterCalibration = Annotated[Path | None, Option(help="Overrides the file's own calibration.")]
Weights = Annotated[str | None, Option(help="A file, or the shipped fashion-mnist or general.")]
WeightsOut = Annotated[Path, Option(help="The weights file to write (.safetensors).")]
Denoiser = Annotated[str | None, Option(help="LPR: ffdnet, tv or a file.", show_default="ffdnet")]
Defocus = Annotated[float | None, Option(help="Of the defocus lens.", show_default="by the optics")]
GreyLow = Annotated[int | None, Option(help="Grey level for black.", show_default="30")]
GreyHigh = Annotated[int | None, Option(help="Grey level for white.", show_default="220")]
IMAGES_HELP = "A directory, a file, photographs:, or fashion-mnist: with sample, test or train."


def drop_unset_options(**values: Any) -> dict[str, Any]:
    """Return the `values` that the user set, so that each default is defined only once."""
    return {name: value for name, value in values.items() if value not in (None, {})}


def select_options(context: Context, names: Iterable[str]) -> dict[str, Any]:
    """Return those of the command's parameters `names` that the user set."""
    return drop_unset_options(**{name: context.params.get(name) for name in names})


def substitute_option_names(message: str, command: Any, arguments: Sequence[str] = ()) -> str:
    """Rewrite `name` and `name=value` in `message` as `command` spells that parameter.

    Text that occurs in the user's `arguments`, such as part of a file name, is left unchanged.
    """
    spellings = {}
    for parameter in command.params:
        option = parameter.opts[0]
        spelling = option if option.startswith("--") else parameter.metavar.strip("[]")
        spellings[parameter.name] = spellings[option.lstrip("-").replace("-", "_")] = spelling

    def spell_parameter(match: re.Match[str]) -> str:
        if match[1] not in spellings or any(match[0] in argument for argument in arguments):
            return match[0]
        return f"{spellings[match[1]]} {match[2] or ''}".rstrip()

    return re.sub(r"`(\w+)(?:=([^`]+))?`", spell_parameter, message)


def open_bench(
    profile_file: Path | None, simulate: bool, flaws: int | None, calibration: str | None
) -> "Bench":
    """Return the bench that the options describe, and print the state of its calibration."""
    from labapp import Bench, Profile

    profile = Profile.read_or_default(profile_file, simulate)
    bench = Bench(profile, simulate, flaws=flaws, calibration=calibration or "latest")
    if bench.calibration or bench.stale:
        print_to_stderr(bench.calibration_state)
    return bench
