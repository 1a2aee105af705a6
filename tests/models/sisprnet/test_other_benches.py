"""The shipped weights on other optics and objects than those of their training."""

import numpy as np
import pytest
import torch

from labapp import InputError
from labapp.images import open_images
from models.common.metrics import compute_psnr_db, remove_global_phase
from models.measurement import Measurement
from models.optics.conditions import ImagingConditions
from models.optics.geometry import FULL_RANGE, PAPER_GEOMETRY, FourierGeometry, PhaseRange
from models.optics.objects import create_object_phase, phase_to_grey
from models.optics.sensor import REFERENCE_COUNTS, Sensor
from models.options import SolverOptions
from models.sisprnet.card import ModelCard
from models.solve import solve

SOURCE, DEFAULT_RANGE = "fashion-mnist:sample", PhaseRange()
IMAGES = torch.from_numpy(np.stack([open_images(SOURCE).read_image(index) for index in range(3)]))


def create_geometry(object_px=128, order_px=762, defocus_ratio=1):
    curvature = defocus_ratio * PAPER_GEOMETRY.normalised_defocus_rad / object_px**2
    return FourierGeometry(order_px=order_px, object_px=object_px, curvature_rad_px2=curvature)


def measure_psnr_db(conditions, phase_range=DEFAULT_RANGE, exposure=1, **options):
    """Return the mean PSNR, without the piston, of frames that are as bright as the paper's."""
    geometry = conditions.geometry
    truths = create_object_phase(IMAGES, phase_range, geometry.object_px)
    model = conditions.create_model(round(200 * geometry.frame_scale))
    intensity = model.predict_intensity(phase_to_grey(truths + conditions.create_carrier_phase()))
    signal = intensity * exposure * REFERENCE_COUNTS * geometry.frame_scale**2
    frames = Sensor().read_counts(signal, torch.Generator().manual_seed(0)).numpy()
    measurement = Measurement(frames[:, None], conditions, 2.0, 4095)
    results = solve(measurement, SolverOptions(method="sisprnet", **options))
    if errors := [result for result in results if isinstance(result, InputError)]:
        raise errors[0]
    pairs = zip(results, truths.numpy(), strict=True)
    return np.mean([compute_psnr_db(remove_global_phase(r.phase, t), t) for r, t in pairs])


@pytest.mark.parametrize(("object_px", "order_px"), [(64, 150), (128, 1928), (201, 700)])
def test_sisprnet_on_other_optics_matches_paper_bench(object_px, order_px):
    paper = ImagingConditions(phase_range=DEFAULT_RANGE)
    other = ImagingConditions(create_geometry(object_px, order_px), DEFAULT_RANGE)
    assert measure_psnr_db(other) > measure_psnr_db(paper) - 1
    assert measure_psnr_db(other, refine=True) > 38


def test_resampled_frame_is_rejected_if_saturated():
    with pytest.raises(InputError, match="saturated"):
        measure_psnr_db(ImagingConditions(create_geometry(64, 900)), exposure=100)


def test_default_weights_fall_back_on_general_ones_under_negative_lens():
    positive, negative = (ImagingConditions(create_geometry(64, 300, sign)) for sign in (1, -1))
    assert measure_psnr_db(negative) > measure_psnr_db(positive, weights="general") - 2


@pytest.mark.parametrize("defocus_ratio", [2, -1])
def test_weights_reject_other_defocus(defocus_ratio):
    conditions = ImagingConditions(create_geometry(defocus_ratio=defocus_ratio))
    with pytest.raises(InputError, match=r"defocus of 6\.51 rad"):
        measure_psnr_db(conditions, weights="fashion-mnist")


@pytest.mark.parametrize("stated_range", [None, FULL_RANGE])
def test_refinement_recovers_object_beyond_training_range(stated_range):
    conditions = ImagingConditions(phase_range=stated_range)
    clamped_db = measure_psnr_db(
        ImagingConditions(phase_range=DEFAULT_RANGE), FULL_RANGE, refine=True
    )
    assert measure_psnr_db(conditions, FULL_RANGE, refine=True) > clamped_db + 6


@pytest.mark.parametrize(
    ("trained_on", "images", "phase_range", "expected"),
    [
        ("fashion-mnist:train", "fashion-mnist:test:/data", DEFAULT_RANGE, True),
        ("fashion-mnist:train", SOURCE, FULL_RANGE, False),
        ("fashion-mnist:train", "/data/photographs", DEFAULT_RANGE, False),
        ("fashion-mnist:train", None, DEFAULT_RANGE, None),
        ("fashion-mnist:train", SOURCE, None, None),
        ("cells on a calibrated bench", r"C:\data\cells", DEFAULT_RANGE, True),
        ("cells", "/data/other cells", DEFAULT_RANGE, None),
        ("cells", SOURCE, DEFAULT_RANGE, False),
    ],
)
def test_card_compares_image_family_and_grey_range(trained_on, images, phase_range, expected):
    card = ModelCard(trained_on=f"simulated frames of {trained_on}", phase_range=DEFAULT_RANGE)
    conditions = ImagingConditions(phase_range=phase_range, images=images)
    assert card.is_trained_for(conditions) is expected
