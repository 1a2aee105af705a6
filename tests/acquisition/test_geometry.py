"""Runs at other aperture and sensor sizes, and the patterns of the default ones."""

import zlib

import h5py
import numpy as np
import pytest

import labapp
from labapp import Bench, InputError, Plan, Profile, Run
from labapp.acquisition.estimate import estimate_run
from labapp.acquisition.modes import create_mode
from tests.acquisition.benches import call_after_frame, create_interrupted_dataset
from tests.acquisition.dataset_checks import find_torn_frames, find_wrong_frames, read_array


def create_bench(object_px, shape_px=(1200, 1920), **optics):
    profile = Profile(slm={"object_px": object_px}, camera={"shape_px": shape_px}, optics=optics)
    return Bench(profile, simulate=True)


@pytest.mark.parametrize(
    ("object_px", "shape_px", "focal_mm", "frame_px"),
    [
        (32, (200, 200), 20.0, 200),
        (33, (100, 150), 5.0, 67),
        (64, (480, 640), 56.45, 480),
        (201, (300, 401), 56.45, 300),
        (512, (128, 128), 80.0, 128),
    ],
)
def test_run_and_resume_follow_aperture_and_sensor(path, object_px, shape_px, focal_mm, frame_px):
    plan = Plan(count=7)
    with create_bench(object_px, shape_px, fourier_focal_mm=focal_mm) as bench:
        size_bytes = estimate_run(bench, plan, path).size_bytes
        create_interrupted_dataset(bench, path, plan)
        assert Run.resuming(bench, path).execute().complete
    assert read_array(path, "patterns").shape == (7, object_px, object_px)
    assert read_array(path, "frames").shape == (7, frame_px, frame_px)
    assert not find_wrong_frames(path, bench.profile.optics.order_px) and not find_torn_frames(path)
    assert size_bytes == pytest.approx(path.stat().st_size, rel=0.3)


def test_resume_rejects_changed_aperture(bench, path):
    create_interrupted_dataset(bench, path)
    with create_bench(64) as other, pytest.raises(InputError, match=r"slm\.object_px"):
        Run.resuming(other, path)


@pytest.mark.parametrize(("object_px", "shape_px"), [(64, (256, 320)), (200, (256, 320))])
def test_cdp_run_reconstructs_at_other_aperture(path, object_px, shape_px):
    with create_bench(object_px, shape_px, fourier_focal_mm=object_px / 6) as bench:
        assert Run(bench, Plan(mode="cdp", count=1), path).execute().complete
    labapp.reconstruct(path, result_path := path.with_name("result.h5"), "ap")
    error = np.exp(1j * (read_array(result_path, "phase") - read_array(path, "object_phase")[0]))
    assert np.angle(error / error.mean()).std() < 0.1  # AP does not denoise.


@pytest.mark.parametrize(("mode_name", "expected"), [("defocus", 241523835), ("cdp", 2830488673)])
def test_default_patterns_match_released_datasets(bench, mode_name, expected):
    """A released dataset resumes only with the reference and the masks that it was started with."""
    mode = create_mode(Plan(mode=mode_name), bench)
    requests = *mode.codes, *mode.darks, mode.create_request(3)
    assert zlib.crc32(np.array([request.pattern for request in requests])) == expected


def test_dataset_stores_default_defocus_of_its_optics(bench, path):
    assert Run(bench, Plan(), path).plan.defocus_focal_mm == 200
    with create_bench(64, wavelength_nm=316.4, fourier_focal_mm=30) as other:
        Run(other, Plan(count=1), path).execute()
    with labapp.Dataset(path) as dataset:
        assert dataset.header.plan.defocus_focal_mm == pytest.approx(100)
        edge_rad = dataset["kernel_phase"][32, 0] * (32 / 31.5) ** 2
    assert edge_rad == pytest.approx(6.507, abs=0.01)


@pytest.mark.parametrize(
    ("shape_px", "focal_mm", "cause", "limit_mm"),
    [((1200, 1920), 12, "aliases", 13), ((300, 400), -30, "over 329 camera pixels", 32.9)],
)
def test_run_rejects_strong_lens_with_usable_range(path, shape_px, focal_mm, cause, limit_mm):
    with create_bench(128, shape_px) as bench:
        with pytest.raises(InputError, match=f"{cause}.* {limit_mm} or more, or to -{limit_mm} "):
            Run(bench, Plan(count=1, defocus_focal_mm=focal_mm), path).execute()
        assert Run(bench, Plan(count=1, defocus_focal_mm=-limit_mm), path).execute().complete


def test_scores_cover_only_round_aperture(path):
    profile = Profile(slm={"object_px": 64, "aperture": "round"}, optics={"fourier_focal_mm": 20})
    with Bench(profile, simulate=True) as bench:
        Run(bench, Plan(mode="cdp", count=1), path).execute()
    summary = labapp.reconstruct(path, method="ap")
    assert summary["psnr_db"] > 33 and summary["ssim"] > 0.8 and summary["mae_rad"] < 0.1


@pytest.mark.parametrize(("axis_px", "expected"), [((90, 960), 180), ((600, 1850), 140)])
def test_default_frame_fits_about_axis_near_edge(path, axis_px, expected):
    with Bench(Profile(camera={"axis_px": axis_px}), simulate=True) as bench:
        Run(bench, Plan(count=2), path).execute()
    assert read_array(path, "frames").shape == (2, expected, expected)
    assert labapp.reconstruct(path, method="sisprnet")["psnr_db"] > 27


def test_run_rejects_axis_too_near_far_edge(path):
    bench = Bench(Profile(camera={"axis_px": (1160, 960)}), simulate=True)
    with bench, pytest.raises(InputError, match=r"holds 80 pixels.*camera\.axis_px"):
        Run(bench, Plan(count=2), path).execute()


@pytest.mark.parametrize("focal_mm", [10, 90])
def test_exposure_and_flags_follow_oversampling(path, focal_mm):
    with create_bench(64, (420, 420), fourier_focal_mm=focal_mm) as bench:
        Run(bench, Plan(count=10), path).execute()
    frames, scale = read_array(path, "frames"), bench.profile.create_geometry().frame_scale
    assert not read_array(path, "record/flags").any()
    assert frames.max((1, 2)).mean() > 2500 and (frames == 4095).sum() / 10 < 40 * scale**2


@pytest.mark.parametrize("focal_mm", [10, 90])
def test_drift_check_detects_changed_modulation_depth(path, monkeypatch, focal_mm):
    with create_bench(64, (420, 420), fourier_focal_mm=focal_mm) as bench:
        load_pattern = bench.slm.load

        def reduce_depth():
            monkeypatch.setattr(bench.slm, "load", lambda grey: load_pattern(grey // 3 * 2))

        with pytest.raises(labapp.LabError, match="modulation depth"):
            Run(bench, Plan(count=4), path).execute(call_after_frame(1, reduce_depth))


def test_version_2_dataset_resumes_with_unbinned_reference(path):
    with create_bench(64, (300, 300), fourier_focal_mm=60) as bench:
        run = Run(bench, Plan(count=3), path)
        run._mode.bin_px = 1
        run.execute(call_after_frame(0, run.cancel))
        with h5py.File(path, "r+") as file:
            file.attrs["format_version"] = 2
            del file.attrs["reference_bin_px"]
        assert Run.resuming(bench, path).execute().complete


def test_dataset_with_unusable_profile_still_resumes(path, monkeypatch):
    with monkeypatch.context() as patch:  # as released versions did
        patch.setattr(Profile, "require_sensor_coverage", lambda *_: None)
        with create_bench(64, (140, 140)) as bench:
            create_interrupted_dataset(bench, path, Plan(count=6, defocus_focal_mm=200))
    with labapp.Dataset(path) as dataset, Bench(dataset.header.profile, simulate=True) as bench:
        run = Run.resuming(bench, path)
        dataset.close()
        assert run.execute().complete
