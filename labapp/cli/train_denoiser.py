"""`labapp train-denoiser`."""

from typing import Annotated

from typer import Option

from labapp.cli import options, output


def run_command(
    out: options.WeightsOut,
    steps: Annotated[int | None, Option(help="Training steps.", show_default="as shipped")] = None,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Train LPR's denoiser on Debian's wallpaper photographs and synthetic images."""
    from labapp.denoiser_training import train_denoiser

    keywords = options.drop_unset_options(steps=steps, device=device, overwrite=overwrite)
    with output.show_progress() as on_progress:
        seconds = train_denoiser(out, on_progress=on_progress, **keywords)
    output.print_summary({"path": out, "seconds": seconds}, as_json)
