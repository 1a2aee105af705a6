"""A run's report: one page of HTML beside its dataset."""

import base64
import io
from html import escape
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from labapp.formatting import format_command
from labapp.plan import FIELDS_BY_MODE
from labapp.storage import layout, notes
from labapp.storage.atomic_write import OutputFile
from labapp.storage.dataset import Dataset
from labapp.storage.hdf5 import translate_read_errors
from labapp.surrogates import escape_surrogates

MAX_LISTED_FRAMES = 20
_STYLE = (
    "body{font:13px sans-serif;max-width:60em;margin:1em auto}h2{font-size:15px;margin:1em 0 .3em}"
    "th{text-align:left;vertical-align:top;padding-right:1em;white-space:nowrap}img{width:100%}"
    "td,pre{white-space:pre-wrap;overflow-wrap:anywhere}"
)


def write_report(dataset: str | PathLike[str]) -> Path:
    """Write `NAME.report.html`, replacing any earlier one, and return its path."""
    path = Path(f"{Path(dataset)}.report.html")
    output = OutputFile(path, overwrite=True, inputs=[dataset])
    with Dataset(dataset) as run, translate_read_errors(run.path):
        title = escape(run.path.name + ", simulated" * run.header.simulated)
        sections = {
            "Run": _format_table(_list_metadata(run)),
            "First frame and drift": _render_figure(run) if run.done.any() else "No frames yet.",
            "Flagged frames": _format_table(_list_flagged(run)),
            "Notes": _format_table(notes.read_notes(dataset)),
            "Command to repeat the run": f"<pre>{escape(format_repeat_command(run.path))}</pre>",
        }
    body = "\n".join(f"<h2>{heading}</h2>\n{part}" for heading, part in sections.items())
    head = f'<meta charset="utf-8"><title>{title}</title><style>{_STYLE}</style>'
    with output.write() as temporary_path:
        page = f'<!doctype html>\n<html lang="en">{head}\n<h1>{title}</h1>\n{body}\n</html>\n'
        temporary_path.write_text(escape_surrogates(page), "utf-8")
    return path


def format_repeat_command(dataset: Path) -> str:
    """Return the command that acquires a new dataset with the settings of `dataset`."""
    dataset = dataset.absolute()
    out = dataset.with_stem(f"{dataset.stem}-again")
    return format_command(["labapp", "acquire", "--like", str(dataset), "--out", str(out)])


def _list_metadata(run: Dataset) -> list[tuple[str, str]]:
    header, summary = run.header, run.get_summary()
    plan, profile = header.plan, header.profile
    optics = profile.microscope if plan.uses_leds else profile.optics
    shape, drift = "x".join(map(str, summary["frame_shape"])), "not measured"
    if power := summary["power_range"]:
        shift = summary["largest_shift_px"]
        drift = f"power {power[0]:.3f} to {power[1]:.3f} of the first, shift up to {shift:.2f} px"
    count = run.unconfirmed_count
    unconfirmed = f" ({count:,} not confirmed by a drift check)" if count else ""
    return [
        ("Started", f"{header.created} on '{profile.name}'; {summary['state']}"),
        ("Frames", f"{run.done.sum():,} of {len(run.done):,}{unconfirmed}, {shape} pixels"),
        ("Plan", _format_values(plan.model_dump(include={"mode", *FIELDS_BY_MODE[plan.mode]}))),
        ("Optics", _format_values(optics.model_dump())),
        ("Exposure", f"{header.exposure_s * 1e3:.4g} ms"),
        ("Calibration", header.calibration.created if header.calibration else "none"),
        *(
            (kind, f"{device.model} ({device.serial})" + ", simulated" * device.simulated)
            for kind, device in header.devices.items()
        ),
        ("Drift", drift),
        ("Versions", _format_values(header.versions)),
    ]


def _list_flagged(run: Dataset) -> list[tuple[str, str]]:
    flags, rows = run[layout.FLAGS][:] * run.done, []
    for flag in layout.FrameFlag:
        if count := len(indices := np.flatnonzero(flags & flag)):
            text = ", ".join(map(str, indices[:MAX_LISTED_FRAMES])) + " ..." * (
                count > MAX_LISTED_FRAMES
            )
            rows.append((f"{flag.label} ({count:,})", text))
    return rows


def _render_figure(run: Dataset) -> str:
    from matplotlib.figure import Figure  # slow to import

    from labapp.export.png import draw_panel
    from labapp.export.source import create_dataset_source

    figure = Figure((10, 2.8))  # a layout engine would double the time
    figure.subplots_adjust(0.01, 0.17, 0.98, 0.9, wspace=0.3)
    example, power, shift = figure.subplots(1, 3)
    indices = np.flatnonzero(run.done)
    draw_panel(example, create_dataset_source(run, indices), layout.FRAMES, indices[0])
    drift = run.read_drift_samples()
    power.plot(drift.frame, drift.power, ".-")
    power.set(title="Relative power", xlabel="frame", xlim=0)
    shift.plot(drift.frame, drift.shift_px, ".-", label=["rows", "columns"])
    shift.set(title="Shift, pixels", xlabel="frame", xlim=0)
    shift.legend(fontsize="small")
    figure.savefig(png := io.BytesIO(), format="png", dpi=100)
    data = base64.b64encode(png.getvalue()).decode()
    return f'<img alt="The first frame, and the drift" src="data:image/png;base64,{data}">'


def _format_values(values: dict[str, Any]) -> str:
    return ", ".join(
        _format_values(value) if isinstance(value, dict) else f"{name} {value}"
        for name, value in values.items()
        if value is not None
    )


def _format_table(rows: list[tuple[str, str]]) -> str:
    cells = "\n".join(f"<tr><th>{escape(name)}<td>{escape(text)}" for name, text in rows)
    return f"<table>\n{cells}\n</table>" if rows else "None."
