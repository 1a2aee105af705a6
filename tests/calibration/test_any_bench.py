"""Calibration on other optics than the paper's, and from a few frames."""

import h5py
import numpy as np
import pytest
import torch
from skimage import data, transform

from calibration.joint_fit import JointFit, PatternFrames
from drivers.simulated.defects import OpticalDefects
from labapp import Bench, CalibrationRun, Dataset, Plan, Profile, Run, calibrate_from
from labapp.calibration_run import create_nominal_calibration
from labapp.storage.labelled_frames import open_labelled_frames
from models.common.device import CPU
from models.optics.aperture import Aperture
from models.optics.objects import create_kernel_phase, grey_to_phase, phase_to_grey
from tests.calibration.helpers import compute_centre_error_px


def compute_misfit(pairs, calibration):
    """Return the misfit of `pairs` by `calibration`, with only each frame's tilt fitted."""
    fit = JointFit(pairs, calibration, CPU, 128)
    return float(fit.register_frames(torch.arange(len(pairs.frames))).misfit)


def read_pairs(path, centre_px):
    with open_labelled_frames(path) as labelled:
        patterns = np.concatenate([labelled.read_patterns(i) for i in labelled.indices])
        frames = labelled.read_measurement(labelled.indices).frames[:, 0].astype(np.float32)
    origin_px = tuple(centre - frames.shape[1] // 2 for centre in centre_px)
    return PatternFrames(torch.from_numpy(patterns), torch.from_numpy(frames), origin_px)


def test_calibration_finds_round_aperture_with_period_larger_than_sensor(tmp_path):
    profile = Profile(
        optics={"wavelength_nm": 532, "camera_pitch_um": 3.45, "fourier_focal_mm": 36},
        slm={"object_px": 255, "shape_px": (480, 600), "stop_centre_px": (240, 300)},
        camera={"shape_px": (200, 260)},
    )
    with Bench(profile, simulate=True, flaws=3) as bench:
        bench.simulation.camera.full_scale = 255
        result, expected = CalibrationRun(bench).execute(), bench.simulation.scene.flaws
        Run(bench, Plan(count=4), tmp_path / "d.h5").execute()
    assert result.verdict == "good" and result.unexplained_misfit < 0.06
    assert result.bench.aperture.shape == expected.parameters.aperture.shape == "round"
    assert result.bench.aperture.size == pytest.approx(expected.parameters.aperture.size, abs=0.01)
    assert compute_centre_error_px(result, expected) < 1
    assert result.bench.compute_table_error_rad(expected.parameters) < 0.05
    assert compute_misfit(read_pairs(tmp_path / "d.h5", result.axis_px), result) < 0.12


def test_guard_band_removes_light_that_passes_beside_object(tmp_path, monkeypatch):
    misfits, wide_aperture = [], OpticalDefects(Aperture(size=(1.05, 1.05)), margin_px=4)
    monkeypatch.setattr(OpticalDefects, "from_seed", lambda *_: wide_aperture)
    with Bench(simulate=True, flaws=2) as bench:
        flaws = bench.simulation.scene.flaws
        exact = create_nominal_calibration(bench.nominal, bench.identities).updated(
            bench=flaws.parameters, stop_centre_px=flaws.stop_centre_px, settle_s=0.4
        )
        for width_px in 0, 8:
            with bench.override_calibration(exact.updated(guard_band_px=width_px)):
                Run(
                    bench, Plan(count=3, frame_px=256), path := tmp_path / f"{width_px}.h5"
                ).execute()
            misfits.append(compute_misfit(read_pairs(path, exact.axis_px), exact))
    with Dataset(path) as dataset:
        assert dataset.header.calibration.guard_band_px == 8
    assert misfits[1] < 0.6 * misfits[0]


def write_authors_layout(path, faces, rng):
    """Simulate in NumPy a bench with jitter, a bent response and a narrow, soft aperture."""
    kernel = create_kernel_phase(Profile().create_geometry())
    x = np.arange(128) - 63.5
    edge = 1 / (1 + np.exp((np.abs(x - 0.7) - 61) / 1.5))
    pupil = np.outer(edge, edge) * np.exp(-((x[:, None] - 15) ** 2 + x**2) / 150**2)
    with h5py.File(path, "w") as file:
        for index, face in enumerate(faces):
            phase = transform.resize((face - face.min()) / np.ptp(face), (128, 128)) * 6.2 - 3.1
            shown = grey_to_phase(phase_to_grey(torch.tensor(phase) + kernel).float()).numpy()
            rows, columns = np.outer(rng.uniform(-1.5, 1.5, 2), 2 * np.pi * x / 762)
            field = pupil * np.exp(1j * (shown + 0.4 * np.sin(shown) + rows[:, None] + columns))
            intensity = np.abs(np.fft.fftshift(np.fft.fft2(field, (762, 762)))) ** 2
            signal = 2e6 * intensity[317:445, 317:445] / intensity.sum()
            counts = np.minimum(rng.poisson(8 * signal) / 8 + 2, 4094).round()
            file[str(index)] = np.float32([[counts, np.cos(phase), np.sin(phase)]])


@pytest.mark.parametrize(("count", "max_misfit"), [(1, 0.06), (3, 0.04)])
def test_calibrate_from_few_crops_predicts_other_frames(count, max_misfit, tmp_path):
    faces, rng = data.lfw_subset(), np.random.default_rng(0)
    write_authors_layout(tmp_path / "few.h5", faces[50 : 50 + count], rng)
    write_authors_layout(tmp_path / "other.h5", faces[60:66], rng)
    result = calibrate_from(tmp_path / "few.h5", tmp_path / "c.h5")
    nominal = create_nominal_calibration(Profile(), {})
    others = read_pairs(tmp_path / "other.h5", nominal.axis_px)
    assert compute_misfit(others, result) < max_misfit < 0.15 < compute_misfit(others, nominal)
    assert result.verdict == ("good" if count > 1 else "doubtful")
    with open_labelled_frames(tmp_path / "other.h5", result) as labelled:
        assert 0.85 < labelled.conditions.aperture_mask.mean() < 0.97


@pytest.mark.parametrize("max_counts", [2, 4000, 1e6, np.nan])
def test_calibrate_from_fails_on_frames_unrelated_to_objects(max_counts, tmp_path, monkeypatch):
    monkeypatch.setattr("calibration.steps.model.ITERATION_COUNTS", (10, 5, 5))
    monkeypatch.setattr("calibration.orientation.TRIAL_ITERATION_COUNT", 5)
    counts, phases = np.random.default_rng(0).random((2, 2, 128, 128))
    with h5py.File(tmp_path / "noise.h5", "w") as file:
        for index, phase in enumerate(phases):
            frame = np.minimum(max_counts * counts[index], 4095)
            file[str(index)] = np.float32([[frame, np.cos(phase), np.sin(phase)]])
    assert calibrate_from(tmp_path / "noise.h5", tmp_path / "c.h5").verdict == "failed"


def test_calibrate_from_one_real_frame_predicts_other(outside_data, tmp_path):
    source = outside_data / "sisprnet-real" / "Fashion_data.h5"
    with h5py.File(source) as file, h5py.File(tmp_path / "first.h5", "w") as first:
        first["0"] = file[min(file)][:]
    result = calibrate_from(tmp_path / "first.h5", tmp_path / "c.h5")
    nominal = create_nominal_calibration(Profile(), {})
    second = read_pairs(source, nominal.axis_px).select(torch.tensor([1]))
    assert compute_misfit(second, result) < 0.7 * compute_misfit(second, nominal)
