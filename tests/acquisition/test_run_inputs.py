"""Plans, options, cameras and dataset files that a run must accept or reject."""

import shutil
from contextlib import ExitStack

import h5py
import numpy as np
import pytest

from drivers.camera import Roi
from labapp import Bench, Dataset, InputError, Plan, Profile, Run, images
from labapp.acquisition.capture import CaptureRequest
from labapp.acquisition.estimate import estimate_run
from labapp.acquisition.sequencer import CaptureSequencer
from labapp.storage.layout import FrameFlag
from tests.acquisition.benches import (
    FPM_PLAN,
    PLAN,
    call_after_frame,
    create_interrupted_dataset,
    dim_laser,
    find_flagged_frames,
)
from tests.acquisition.dataset_checks import read_array


@pytest.fixture(scope="module")
def small_dataset(tmp_path_factory):
    path = tmp_path_factory.mktemp("small") / "dataset.h5"
    with Bench(simulate=True, calibration="none") as bench:
        Run(bench, Plan(mode="cdp", count=2, masks=2, frame_px=128), path).execute()
    return path


def test_invalid_plan_raises_input_error():
    with pytest.raises(InputError, match="count = 0"):
        Plan(count=0)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--masks", 3], "--masks does not apply"),
        (["--led-layout", "grid"], "--led-layout"),
        (["--mode", "cdp", "--defocus-focal-mm", 300], "--defocus-focal-mm does not apply"),
        (["--mode", "fpm", "--grey-low", 0], "--grey-low"),
        (["--mode", "fpm", "--count", 1], "--count does not apply"),
        (["--mode", "fpm", "--led-size", 3], "needs the layout"),
        (["--mode", "fpm", "--led-layout", "grid", "--led-size", 16], "exceeds the LED array"),
        (["--mode", "fpm", "--led-layout", "rings", "--led-size", 50], "exceeds the LED array"),
        (["--calibration", ""], "--calibration is empty"),
        (["--like", "other.h5", "--count", 1], "keeps its own plan"),
    ],
)
def test_acquire_rejects_options_without_effect(labapp, options, cause):
    result = labapp("acquire", "--simulate", "--out", "new.h5", *options)
    assert result.status == 2 and cause in result.err


@pytest.mark.parametrize(
    ("name", "shape", "dtype"),
    [
        ("done", (10**11,), bool),
        ("done", (3,), bool),
        ("done", (), bool),
        ("done", (4,), "S4"),
        ("confirmed", (5,), bool),
        ("frames", (2, 128, 128), "u2"),
        ("frames", (4, 128), "u2"),
        ("frames", (4, 10**5, 10**5), "u2"),
        ("object_phase", (4, 64, 64), "f4"),
        ("masks", (3, 128, 128), "c8"),
        ("dark", (1, 64, 64), "f4"),
        ("record/flags", (4,), "f4"),
        ("record/checksum", None, None),
        ("drift/shift_px", (1,), "f8"),
        ("journal/frames", (1, 4, 4), "u2"),
    ],
)
def test_commands_reject_inconsistent_arrays(labapp, small_dataset, path, name, shape, dtype):
    with h5py.File(shutil.copy(small_dataset, path), "r+") as file:
        del file[name]
        if shape is not None:
            file.create_dataset(name, shape, dtype, chunks=bool(shape) or None)
    for command in ["info"], ["verify"], ["acquire", "--resume"]:
        result = labapp(*command, path)
        assert result.status == 2 and f"/{name}" in result.err and result.err.count("\n") == 1


@pytest.mark.parametrize("openers", [(h5py.File, Dataset), (Dataset, h5py.File)])
def test_dataset_opens_beside_h5py_file(small_dataset, openers):
    with ExitStack() as stack:
        first, second = (stack.enter_context(opener(small_dataset)) for opener in openers)
        assert np.array_equal(first["frames"][0], second["frames"][0])


def test_fpm_runs_and_resumes_without_slm(rig, path):
    rig.inject_fault("slm_sdk_absent")
    with Bench(Profile(slm=rig.slm_settings), ["camera", "leds"], rig.clock) as bench:
        assert "slm" in bench.missing
        assert estimate_run(bench, FPM_PLAN, path).frames == 9
        create_interrupted_dataset(bench, path, FPM_PLAN)
        run = Run.resuming(bench, path)
        assert run.estimate.frames == 4 and run.execute().complete


@pytest.mark.parametrize("plan", [PLAN, Plan(mode="cdp", count=3), FPM_PLAN], ids=lambda p: p.mode)
def test_estimate_matches_run(bench, path, plan):
    estimate, expected = estimate_run(bench, plan, path), Run(bench, plan, path).estimate
    assert (estimate.frames, estimate.size_bytes) == (expected.frames, expected.size_bytes)
    assert estimate.seconds == expected.seconds and estimate.simulated


@pytest.mark.parametrize("source", ["fashion-mnist:train", "photographs:"])
def test_estimate_loads_no_images(bench, path, monkeypatch, source):
    for module, name in (
        (images.fashion_mnist, "load_images"),
        (images.photographs, "PhotographPatches"),
    ):
        monkeypatch.setattr(module, name, lambda *_: pytest.fail("images were loaded"))
    assert estimate_run(bench, Plan(images=source, count=600, frame_px=128), path).frames == 600
    with pytest.raises(InputError, match="has 60000"):
        estimate_run(bench, Plan(images=source, count=60_001), path)


@pytest.mark.parametrize("bits", [8, 10, 16])
def test_exposure_and_validation_follow_bit_depth(bench, path, bits):
    bench.camera.full_scale = full_scale = 2**bits - 1
    flash = call_after_frame(5, lambda: dim_laser(bench, 30, 0.15))
    outcome = Run(bench, PLAN, path).execute(flash)
    assert outcome.complete and outcome.exposure_s == pytest.approx(0.002, rel=0.3)
    assert read_array(path, "record/flags").tolist() == [0] * 6 + [FrameFlag.RETAKEN] + [0] * 5
    with Dataset(path) as dataset:
        assert dataset.header.full_scale == full_scale

    assert Run(bench, PLAN.updated(count=2, exposure_ms=40), path, True).execute().complete
    clipped = (read_array(path, "frames") == full_scale).sum((1, 2))
    assert find_flagged_frames(path, FrameFlag.SATURATED) == [0, 1]
    assert read_array(path, "record/saturated_pixels") == pytest.approx(clipped, rel=0.02)


def test_trigger_accepts_identical_noiseless_frames(bench, monkeypatch):
    """At 8 bits the read noise is below one count, so only a hot pixel stands out."""
    bench.camera.full_scale, fetch = 255, bench.camera.fetch
    dim_laser(bench, 0, 1e6)

    def fetch_with_hot_pixel(timeout_s):
        frame = fetch(timeout_s)
        frame.counts[3, 3] = 255
        return frame

    monkeypatch.setattr(bench.camera, "fetch", fetch_with_hot_pixel)
    captures = CaptureSequencer(bench, Roi(0, 0, 128, 128)).capture_repeats(
        CaptureRequest(), 1e-4, 3
    )
    assert np.array_equal(captures[0].frame.counts, captures[1].frame.counts)
    assert not any(capture.retaken for capture in captures)
