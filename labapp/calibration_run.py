"""Calibration of a bench, or of its forward model from a dataset."""

import secrets
import tempfile
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from calibration.joint_fit import PatternFrames
from calibration.orientation import estimate_orientation
from calibration.procedure import STEPS, apply_step, run_steps
from calibration.record import Calibration, Pixel
from calibration.steps import leds, model
from drivers.camera import Roi
from drivers.device import Identity
from drivers.slm import SlmSettings
from labapp.acquisition.run import Run
from labapp.bench import DEVICE_KINDS, Bench
from labapp.formatting import format_current_time
from labapp.importers.acquired import read_acquired_fpm
from labapp.jobs import CancelledError, JobControl
from labapp.plan import Plan
from labapp.profile import Profile
from labapp.storage.atomic_write import OutputConflictError, OutputFile
from labapp.storage.calibrations import write_calibration
from labapp.storage.dataset import Dataset
from labapp.storage.labelled_frames import LabelledFrames, open_labelled_frames
from models.common.device import resolve_device
from models.common.errors import InputError, LabError
from models.common.progress import Progress, ProgressCallback, ignore_progress
from models.lpr.fpm.illumination import Illumination
from models.optics.sensor import replace_hot_pixels

STEP_TITLES = {name: step.title for name, step in STEPS.items()}
STEP_TITLES["leds"] = "LED positions, brightness"
MAX_FRAME_COUNT = 144
"""`calibrate_from` subsamples larger files."""
MAX_CROP_PX, MAX_CROP_ELEMENTS = 512, 64
"""It reads the centre of each frame, as far as the larger of these sides."""


def create_nominal_calibration(
    profile: Profile, devices: dict[str, Identity], full_scale: int | None = None
) -> Calibration:
    """Return a calibration with `profile`'s values, before any step has run."""
    return Calibration(
        created=format_current_time(),
        conditions=profile.create_calibration_conditions(devices, full_scale),
        bench=profile.get_parameters(),
        stop_centre_px=profile.slm.stop_centre_px,
        settle_s=profile.slm.settle_s,
        dark_counts=profile.camera.black_level,
    )


class CalibrationRun(JobControl):
    """All of the SLM's steps from nominal values, or some on top of the bench's calibration.

    Call `execute` on the bench's thread; `pause`, `resume`, `cancel` and `status` on any.
    """

    def __init__(
        self,
        bench: Bench,
        path: str | PathLike[str] | None = None,
        steps: Collection[str] = tuple(STEPS),
        overwrite: bool = False,
        remember: bool = True,
        inputs: Iterable[Path | None] = (),
        device: str | None = None,
    ) -> None:
        """With `remember`, the result becomes this bench's default. The fits run on `device`.

        `path` may be neither one of `inputs` nor the bench's calibration file.
        """
        super().__init__()
        names = ", ".join(STEP_TITLES)
        if unknown := sorted(set(steps) - set(STEP_TITLES)):
            raise InputError(f"There is no step '{unknown[0]}'; the steps are {names}.")
        if not steps:
            raise InputError(f"`steps` is empty; name some of {names}.")
        self.bench, self.path, self._steps = bench, Path(path) if path else None, set(steps)
        self._remember, self._device = remember, str(resolve_device(device))
        inputs = [*inputs, bench.calibration_file]
        self._output = OutputFile(path, overwrite, inputs) if path else None
        is_used = {"camera": True, "leds": "leds" in steps, "slm": self._steps != {"leds"}}
        identities = bench.require_devices([kind for kind in DEVICE_KINDS if is_used[kind]])
        devices = {str(kind): identity for kind, identity in identities.items()}
        if is_used["leds"]:
            bench.require_consistent_wavelength()
        nominal = create_nominal_calibration(bench.nominal, devices, bench.camera.full_scale)
        retained: dict[str, Any] = {}
        if previous := bench.calibration:
            retained = dict(previous)
            if self._steps >= set(STEPS):  # only the LED step's results remain valid
                retained = {key: value for key, value in previous if key.startswith("led_")}
                retained["findings"] = {k: v for k, v in previous.findings.items() if k == "leds"}
            conditions = nominal.conditions.updated(devices=previous.conditions.devices | devices)
            retained |= {"created": nominal.created, "conditions": conditions}
        self._initial = nominal.updated(**retained)

    def execute(self, on_progress: ProgressCallback = ignore_progress) -> Calibration | None:
        """Return the result, which the bench then uses unless a step failed; None if cancelled.

        After each step, the preview is the `Calibration` so far.
        """

        def report_progress(progress: Progress[Any]) -> None:
            on_progress(progress)
            self.report_and_check_cancelled(progress)

        bench, result = self.bench, self._initial
        with suppress(CancelledError):
            if self._steps != {"leds"}:
                with bench.activate_light_source("laser"):
                    devices = bench.slm, bench.camera, bench.clock
                    result = run_steps(*devices, result, self._steps, report_progress, self._device)
            if "leds" in self._steps and not result.failures:
                result = self._calibrate_leds(result, report_progress)
                report_progress(Progress(STEP_TITLES["leds"], 1, 1, preview=result))
            self._store_result(result)
            return result
        return None

    def _store_result(self, result: Calibration) -> None:
        """Apply, write and remember `result`; a failure of one does not prevent the others."""
        errors = []
        if not result.failures:
            self.bench.set_calibration(result)
        if self._output:
            try:
                _write_with_fallback(self._output, result)
            except LabError as error:
                errors.append(str(error))
        if self._remember and not result.failures:
            try:
                write_calibration(OutputFile(self.bench.latest_calibration_path, True), result)
            except LabError as error:
                remedy = f" It is in {self.path}; pass that file as `calibration`."
                remedy *= bool(self._output and not errors)
                errors.append(f"The calibration is not remembered for later runs: {error}{remedy}")
        if errors:
            raise LabError(" ".join(errors))

    def _calibrate_leds(self, initial: Calibration, on_progress: ProgressCallback) -> Calibration:
        def report_progress(progress: Progress[Any]) -> None:
            on_progress(replace(progress, stage=STEP_TITLES["leds"], preview=None))

        uniform = Illumination(longest_exposure=1)  # the dark-field LEDs are not known yet
        plan, bench = Plan(mode="fpm", illumination=uniform, frame_px=leds.FRAME_PX), self.bench
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "stack.h5")
            if not Run(bench, plan, path).execute(report_progress).complete:
                raise CancelledError
            with Dataset(path) as dataset:
                measurement = read_acquired_fpm(dataset, bench.profile.microscope)
                indices = dataset["led_number"][:]
        data = measurement, indices, bench.leds.positions_mm
        fit = partial(leds.fit_leds, *data, report_progress, self._device)
        result = apply_step(initial, "leds", fit)
        return result.updated(frames_taken=initial.frames_taken + len(indices))


def calibrate_from(
    source: str | PathLike[str],
    out: str | PathLike[str],
    overwrite: bool = False,
    device: str | None = None,
) -> Calibration:
    """Fit the forward model to a file's patterns and frames, on `device`. It needs no bench."""
    source, device = Path(source), str(resolve_device(device))
    output = OutputFile(out, overwrite, [source])
    with open_labelled_frames(source) as labelled:
        initial, centre_px = _create_initial_calibration(source, labelled)
        masks = labelled.conditions.masks
        frame_count = len(labelled.indices) * (1 if masks is None else len(masks))
        indices = labelled.indices[:: -(-frame_count // MAX_FRAME_COUNT)]
        indices = replace(labelled, indices=indices).exclude_defective().indices
        patterns = torch.tensor(np.concatenate([labelled.read_patterns(i) for i in indices]))
        side_px = round(MAX_CROP_ELEMENTS * labelled.conditions.geometry.oversampling)
        counts = np.concatenate(
            [_crop_centre(labelled.read_object(i)[0], max(side_px, MAX_CROP_PX)) for i in indices]
        )
    origin_px = Roi.around(centre_px, counts.shape[1])[:2]
    frames = torch.from_numpy(replace_hot_pixels(counts, initial.hot_pixels, origin_px))
    data = PatternFrames(patterns, frames, origin_px)
    if "camera" not in initial.findings:
        initial = estimate_orientation(data, initial, resolve_device(device))
    fit = partial(model.fit_model, data, initial, device)
    _write_with_fallback(output, result := apply_step(initial, "model", fit))
    return result


def _crop_centre(frames: NDArray[Any], side_px: int) -> NDArray[np.float32]:
    """Return a copy of the central square of (N, size, size) `frames`, of at most `side_px`."""
    size = frames.shape[1]
    return frames[:, *Roi.around((size // 2,) * 2, min(side_px, size)).slices].astype(np.float32)


def _create_initial_calibration(path: Path, labelled: LabelledFrames) -> tuple[Calibration, Pixel]:
    """Return what `path` records of its bench, and the sensor pixel at its frames' centre."""
    if labelled.optics is None:
        raise InputError(f"{path} does not state its optics. Calibrate from the original dataset.")
    if labelled.dataset:
        header = labelled.dataset.header
        profile, stored, devices = header.profile, header.calibration, header.devices
    else:
        slm = SlmSettings(object_px=labelled.conditions.object_px)
        file = Identity(model=path.name, serial="", backend="file", simulated=labelled.simulated)
        profile, stored, devices = Profile(optics=labelled.optics, slm=slm), None, {"source": file}
    initial = stored or create_nominal_calibration(profile, devices)
    initial = initial.updated(
        created=format_current_time(),
        conditions=initial.conditions.updated(full_scale=labelled.full_scale),
        dark_counts=initial.dark_counts if "sensor" in initial.findings else labelled.dark_counts,
    )
    return initial, profile.apply_calibration(stored).camera.axis_px


def _write_with_fallback(output: OutputFile, calibration: Calibration) -> None:
    """If `output` cannot be written, keep `calibration` in the temporary directory, and raise."""
    try:
        write_calibration(output, calibration)
    except OutputConflictError:  # already kept under another name
        raise
    except LabError as error:
        path = Path(tempfile.gettempdir(), f"labapp-calibration-{secrets.token_hex(4)}.h5")
        try:
            write_calibration(OutputFile(path), calibration)
        except LabError:
            raise error from None
        raise LabError(f"{error} The calibration is kept as {path}.") from error
