import numpy as np

from labapp import Plan, Run


def acquire_interrupted(bench, path):
    """Leave a dataset with some of its frames done."""
    run = Run(bench, Plan(count=12, frame_px=128), path)

    def cancel_after_fifth_frame(progress):
        if progress.preview and progress.preview.index == 4:
            run.cancel()

    assert not run.execute(cancel_after_fifth_frame).complete


def compute_centre_error_px(calibration, flaws):
    """Return the distance on the SLM from the measured aperture's centre to the simulated one's."""
    measured = np.add(calibration.stop_centre_px, calibration.bench.aperture.offset_px)
    return np.linalg.norm(measured - flaws.stop_centre_px - flaws.parameters.aperture.offset_px)


def skip_joint_fit(monkeypatch):
    """The ideal bench's nominal parameters are already exact."""
    monkeypatch.setattr("calibration.joint_fit.JointFit.minimise_misfit", lambda *_, **__: None)
