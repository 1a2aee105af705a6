"""The alignment loop and its test patterns, at several aperture and sensor sizes."""

import pytest

from labapp import Bench, InputError, Profile
from labapp.alignment import loop
from labapp.alignment.loop import AlignmentLoop, AlignmentSettings
from labapp.alignment.patterns import PHASE_PATTERNS


def capture_previews(bench, settings, count):
    job, previews = AlignmentLoop(settings), []

    def on_progress(progress):
        previews.append(progress.preview)
        if len(previews) == count:
            job.cancel()

    job.execute(bench, on_progress)
    return previews


@pytest.fixture(autouse=True)
def unlimited_frame_rate(monkeypatch):
    monkeypatch.setattr(loop, "FRAME_RATE_HZ", 1e6)


@pytest.mark.parametrize("object_px", [32, 128, 201])
def test_patterns_fill_aperture(object_px):
    geometry = Profile(slm={"object_px": object_px}).create_geometry(200)
    assert {create(geometry, 1).shape for create in PHASE_PATTERNS.values()} == {(object_px,) * 2}


@pytest.mark.parametrize("whole_sensor", [False, True])
def test_loop_exposes_and_measures_on_small_sensor(whole_sensor):
    profile = Profile(
        slm={"object_px": 65}, camera={"shape_px": (200, 300)}, optics={"fourier_focal_mm": 40}
    )
    with Bench(profile, simulate=True) as bench:
        last = capture_previews(bench, AlignmentSettings("image", whole_sensor=whole_sensor), 6)[-1]
    assert last.frame.counts.shape == (200, 300 if whole_sensor else 200)
    assert last.spot.peak_counts / last.full_scale == pytest.approx(0.64, rel=0.3)
    assert last.measurement.frames.shape == (1, 1, 200, 200)
    assert last.measurement.truth.shape == (1, 65, 65)


def test_loop_rejects_aperture_beyond_slm():
    with Bench(simulate=True) as bench, pytest.raises(InputError, match="edge of the SLM"):
        capture_previews(bench, AlignmentSettings(aperture_offset_px=(2000, 0)), 1)
