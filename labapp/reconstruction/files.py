"""Reconstruction of whole files."""

from pathlib import Path
from typing import Any

from calibration.record import Calibration
from labapp.importers.hints import StackHints
from labapp.importers.led_table import find_adjacent_table
from labapp.reconstruction.reconstructor import FilePath
from labapp.reconstruction.scoring import ScoreAccumulator
from labapp.reconstruction.stacks import create_attributes, reconstruct_stack
from labapp.storage import layout
from labapp.storage.atomic_write import OutputFile
from labapp.storage.calibrations import read_usable_calibration
from labapp.storage.hdf5 import read_format
from labapp.storage.labelled_frames import has_labelled_frames, open_labelled_frames
from labapp.storage.results import create_result_file
from models.common.errors import InputError
from models.common.progress import ProgressCallback, ignore_progress
from models.options import SolverOptions
from models.sisprnet.weights import resolve_weights_path
from models.unrolled.weights import resolve_unrolled_path


def reconstruct(
    source: FilePath,
    out: FilePath | None = None,
    method: str | None = None,
    *,
    calibration: FilePath | None = None,
    hints: StackHints | None = None,
    overwrite: bool = False,
    watch: ProgressCallback | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Reconstruct every object of `source` into the result file `out`, and return a summary.

    `method` is `auto` by default: a network for defocused frames, and `lpr` for all others.
    `options` are `refine`, `weights`, `real`, `denoiser`, `seed` and `device`; one that would have
    no effect is rejected. `watch` gets a `Progress` after each iteration and each batch of objects.
    """
    source, on_progress = Path(source), watch or ignore_progress
    solver_options = SolverOptions.parse(options | {"method": method}, "In the options")
    inputs = [source, calibration, find_adjacent_table(source), *list_model_files(solver_options)]
    inputs += [value for _, value in hints or () if isinstance(value, Path)]
    output = OutputFile(out, overwrite, inputs) if out else None
    record = read_usable_calibration(Path(calibration)) if calibration else None
    is_labelled = has_labelled_frames(source)
    is_own = is_labelled or read_format(source) == layout.FORMAT
    if is_own and hints:
        raise InputError(
            f"{source} holds its own geometry; leave out the options that describe one."
        )
    if record and not is_own:
        raise InputError("A calibration applies to datasets, not to other programs' stacks.")
    if is_labelled:
        summary = _reconstruct_objects(source, output, solver_options, record, on_progress)
    else:
        summary = reconstruct_stack(source, output, solver_options, record, hints, on_progress)
    return {"file": output and str(output.path), **summary}


def list_model_files(options: SolverOptions) -> list[FilePath | None]:
    """Return the weights files that `options` name, which no output may replace."""
    denoiser = None if options.denoiser in ("ffdnet", "tv") else options.denoiser
    return [resolve_weights_path(options.weights), resolve_unrolled_path(None), denoiser]


def _reconstruct_objects(
    source: Path,
    output: OutputFile | None,
    options: SolverOptions,
    calibration: Calibration | None,
    on_progress: ProgressCallback,
) -> dict[str, Any]:
    with open_labelled_frames(source, calibration) as frames:
        if output:
            output.require_space(len(frames.indices) * 8 * frames.conditions.object_px**2)
        scores = ScoreAccumulator(frames, options)
        rows = {i: r for r, i in enumerate(frames.indices)}
        attributes = create_attributes(scores.options, source, frames.simulated, frames.calibration)
        if optics := frames.optics:
            attributes.update(
                pixel_size_m=optics.slm_pitch_um / 1e6, wavelength_m=optics.wavelength_nm / 1e9
            )
        with create_result_file(output, len(rows), attributes) as write_row:
            for index, row in rows.items():
                write_row(row, {"object_index": index})
            for index, result, _ in scores.iterate_results(on_progress):
                images = {"phase": result.phase, "amplitude": result.amplitude}
                write_row(rows[index], images | scores.rows[-1])
                attributes["settings"] = result.settings
        return scores.get_summary()
