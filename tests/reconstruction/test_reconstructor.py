from dataclasses import replace

import numpy as np
import pytest
import torch
from skimage import data

import labapp
from labapp.images import open_images
from labapp.storage.labelled_frames import open_labelled_frames
from models.common.metrics import compute_psnr_db, compute_scores, remove_global_phase
from models.measurement import Measurement
from models.optics.conditions import ImagingConditions
from models.optics.geometry import PAPER_GEOMETRY, PhaseRange
from models.optics.imperfections import add_imperfections
from models.optics.objects import create_kernel_phase, create_object_phase, phase_to_grey
from models.optics.sensor import Sensor
from models.options import SolverOptions
from models.solve import solve, solve_single

IMAGES = [open_images("fashion-mnist:sample").read_image(index) for index in range(8)]


def simulate_frame(image, counts=2e6, dark=2, severity=0, seed=0, side=762):
    truth = create_object_phase(torch.from_numpy(image)[None], PhaseRange(), 128)
    model = ImagingConditions().create_model(side)
    if severity:
        model = add_imperfections(model, severity, np.random.default_rng(seed))
    patterns = phase_to_grey(truth + create_kernel_phase(PAPER_GEOMETRY))
    signal = model.predict_intensity(patterns)[0] * counts
    frame = Sensor(dark_counts=dark).read_counts(signal, torch.Generator().manual_seed(seed))
    return frame.numpy().astype(np.uint16), truth[0].numpy()


def measure_mean_psnr_db(reconstruct, **conditions):
    pairs = (simulate_frame(image, seed=seed, **conditions) for seed, image in enumerate(IMAGES))
    return np.mean([compute_psnr_db(reconstruct(frame).phase, truth) for frame, truth in pairs])


def test_whole_frame_and_crop_give_same_object():
    reconstruct, (frame, truth) = labapp.reconstructor("sisprnet"), simulate_frame(IMAGES[0])
    whole, cropped = reconstruct(frame), reconstruct(frame[317:445, 317:445])
    np.testing.assert_array_equal(whole.phase, cropped.phase)
    assert whole.phase.dtype == whole.amplitude.dtype == np.float32
    assert np.abs(whole.amplitude - 1).max() < 0.1
    assert whole.fits and compute_psnr_db(whole.phase, truth) > 27.5


@pytest.mark.parametrize(("counts", "dark"), [(2e5, 2), (6e6, 2), (2e6, 60), (2e6, 0)])
def test_sisprnet_is_invariant_to_exposure_and_black_level(counts, dark):
    reconstruct = labapp.reconstructor("sisprnet")
    assert (
        measure_mean_psnr_db(reconstruct, counts=counts, dark=dark, side=128)
        > measure_mean_psnr_db(reconstruct, side=128) - 1.5
    )


def test_result_is_independent_of_callers_buffer():
    reconstruct, (frame, _) = labapp.reconstructor(), simulate_frame(IMAGES[0], side=128)
    expected, result = reconstruct(frame).misfit, reconstruct(frame)
    frame[:] = simulate_frame(IMAGES[1], side=128)[0]
    reconstruct(frame)
    assert result.misfit == expected


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (np.zeros((1200, 1920)), "128x128 or 762x762"),
        (np.full((128, 128), "a"), "128x128 or 762x762"),
        (np.full((128, 128), np.nan), "NaNs"),
        (np.full((128, 128), 4095), "saturated"),
        (np.eye(128) * 60_000, "12-bit"),
        (np.random.default_rng(0).random((128, 128)), "too dark"),
    ],
)
@pytest.mark.parametrize("refine", [False, True])
def test_unusable_frame_is_rejected_with_cause(frame, cause, refine):
    with pytest.raises(labapp.InputError, match=cause):
        labapp.reconstructor(refine=refine)(frame)


def test_refinement_raises_psnr_and_lowers_misfit():
    plain, refined = labapp.reconstructor("sisprnet"), labapp.reconstructor(refine=True)
    pairs = [simulate_frame(image) for image in IMAGES]
    scores = np.mean(
        [compute_scores(refined(frame).phase, truth) for frame, truth in pairs], axis=0
    )
    assert scores[0] > 38 and scores[1] > 0.95
    assert all(refined(frame).misfit < plain(frame).misfit for frame, _ in pairs)


@pytest.mark.parametrize("side", [128, 762])
@pytest.mark.parametrize("severity", [0.2, 0.6, 1.2])
def test_refinement_helps_despite_model_error(severity, side):
    plain, refined = (
        measure_mean_psnr_db(
            labapp.reconstructor("sisprnet", refine=refine), severity=severity, side=side
        )
        for refine in (False, True)
    )
    assert refined > plain + 3


@pytest.mark.parametrize("refine", [False, True])
@pytest.mark.parametrize("photograph", [data.camera, data.coins, data.checkerboard])
def test_unfamiliar_object_is_right_or_does_not_fit(photograph, refine):
    frame, truth = simulate_frame((photograph() / 255).astype(np.float32))
    result = labapp.reconstructor("sisprnet", refine=refine)(frame)
    assert not result.fits or compute_psnr_db(remove_global_phase(result.phase, truth), truth) > 22


def test_lpr_reconstructs_unfamiliar_object():
    frame, truth = simulate_frame((data.camera() / 255).astype(np.float32))
    result = labapp.reconstructor("lpr")(frame)
    assert result.fits and compute_psnr_db(remove_global_phase(result.phase, truth), truth) > 24


def test_refinement_improves_published_frames(outside_data):
    plain, refined = labapp.reconstructor("sisprnet"), labapp.reconstructor(refine=True)
    with open_labelled_frames(outside_data / "sisprnet-real" / "Fashion_data.h5") as frames:
        pairs = [frames.read_object(index) for index in (0, 1)]
    before, after = (
        np.array([compute_psnr_db(reconstruct(frame[0]).phase, truth) for frame, truth in pairs])
        for reconstruct in (plain, refined)
    )
    assert before.mean() >= 25 and after.mean() >= 26.5
    assert (after >= before).all()


def test_refined_batch_equals_single_frames():
    severities = 0, 1.2, 0, 0.8  # the imperfect benches need the pupil's refinement too
    frames = [
        simulate_frame(x, severity=s, side=300)[0] for x, s in zip(IMAGES, severities, strict=False)
    ]
    measurement = Measurement(np.stack(frames)[:, None], ImagingConditions(), 2.0, 4095)
    measurement = replace(measurement, frames=np.insert(measurement.frames, 1, 2, axis=0))
    results = solve(measurement, options := SolverOptions(refine=True))
    assert "too dark" in str(results[1])
    for index in 0, 2, 3, 4:
        single = solve_single(measurement.select_objects([index]), options)
        assert compute_psnr_db(results[index].phase, single.phase) > 50
        assert results[index].misfit == pytest.approx(single.misfit, rel=0.02)
