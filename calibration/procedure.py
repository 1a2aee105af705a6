"""The steps of a calibration, in dependency order."""

from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple

from calibration.capture import CalibrationCapture, StepError
from calibration.record import Calibration, StepOutput, StepResult
from calibration.steps import aperture, camera, defocus, model, response, sensor, settling
from drivers.camera import Camera
from drivers.clock import Clock
from drivers.slm import Slm
from models.common.progress import Progress, ProgressCallback

INITIAL_SETTLE_S = 0.4
"""A conservative settle time, for the steps before `settling`."""
_MODEL_DEPENDENCIES = "camera", "stop", "response"
"""Repeating one of these invalidates the result of an earlier joint fit."""


class CalibrationStep(NamedTuple):
    title: str
    run: Callable[[CalibrationCapture], StepOutput]
    frame_count: int
    """An estimate, for progress reports."""


STEPS = {
    "sensor": CalibrationStep("Dark, hot pixels, noise", sensor.run_step, 20),
    "camera": CalibrationStep("SLM-to-camera map", camera.run_step, 10),
    "settling": CalibrationStep("Settle time", settling.run_step, 29),
    "stop": CalibrationStep("Beam position", aperture.run_step, 104),
    "response": CalibrationStep("Phase LUT", response.run_step, 32),
    "model": CalibrationStep("Beam, wavefront, joint fit", model.run_step, 74),
    "defocus": CalibrationStep("Defocus sweep", defocus.run_step, 10),
}


def apply_step(calibration: Calibration, name: str, run: Callable[[], StepOutput]) -> Calibration:
    """Return `calibration` with the output of `run`, or with the cause of its failure."""
    try:
        changes, result = run()
    except StepError as error:
        changes, result = {}, StepResult(verdict="failed", text=str(error))
    return calibration.updated(findings=calibration.findings | {name: result}, **changes)


def run_steps(
    slm: Slm,
    camera: Camera,
    clock: Clock,
    calibration: Calibration,
    steps: Collection[str],
    on_progress: ProgressCallback,
    device: str | None = None,
) -> Calibration:
    """Update `calibration` by `steps` until one fails; each ends with a preview of the result."""
    selected = {name: step for name, step in STEPS.items() if name in steps}
    done, total = 0, sum(step.frame_count for step in selected.values())
    earlier_count = calibration.frames_taken

    def report_frames(count: int) -> None:
        nonlocal done
        done += count
        on_progress(Progress(step.title, done, max(total, done)))

    capture = CalibrationCapture(slm, camera, clock, calibration, report_frames)
    for name, step in selected.items():
        if name in _MODEL_DEPENDENCIES:
            findings = {key: value for key, value in calibration.findings.items() if key != "model"}
            calibration = calibration.updated(findings=findings, agreement=None, noise_misfit=0)
        capture.calibration = calibration
        if "settling" in selected and "settling" not in calibration.findings:
            capture.calibration = calibration.updated(settle_s=INITIAL_SETTLE_S)
        run = partial(model.run_step, device=device) if name == "model" else step.run
        calibration = apply_step(calibration, name, partial(run, capture))
        calibration = calibration.updated(frames_taken=earlier_count + done)
        on_progress(Progress(step.title, done, max(total, done), preview=calibration))
        if calibration.failures:
            break
    return calibration
