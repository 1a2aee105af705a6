"""The search for the LED array's orientation, by short DPC reconstructions of a patch."""

from typing import NamedTuple

from torch import Tensor

from models.lpr.dpc.projection import MAX_UNEXPLAINED, DpcProjection, compute_unexplained
from models.lpr.dpc.pupil_fit import PupilEstimator
from models.lpr.fpm.geometry_search import score_phase_sign
from models.optics.led_orientation import ORIENTATIONS, LedOrientation, negate_orientation
from models.optics.microscope_modes import DpcGeometry

PATCH_PX = 128
_ITERATION_COUNT, _REPLACEMENT_RATIO = 5, 1.5


class Trial(NamedTuple):
    """How well one orientation explains a patch."""

    orientation: LedOrientation
    unexplained: float
    field: Tensor


def run_trial(contrast: Tensor, geometry: DpcGeometry, orientation: LedOrientation) -> Trial:
    """Reconstruct `contrast` (frames, rows, columns) with the LEDs in `orientation`."""
    oriented = geometry.orient_leds(orientation)
    estimator = PupilEstimator(oriented, (contrast.shape[1], contrast.shape[2]), contrast.device)
    pupil = estimator.estimate_pupil(contrast)
    projection = DpcProjection(contrast, oriented, pupil, estimator.create_filter(pupil))
    objects = projection.start
    for _ in range(_ITERATION_COUNT):
        objects = projection.project(objects).objects
    unexplained = compute_unexplained(projection.compute_residual(objects), contrast)
    return Trial(orientation, unexplained, projection.render_field(objects))


def search_orientation(contrast: Tensor, geometry: DpcGeometry) -> Trial:
    """Keep the stated LEDs, unless they leave a residual and another orientation leaves far less.

    An orientation and its negative fit equally well, so the sample decides between the two.
    """
    given = run_trial(contrast, geometry, "identity")
    if given.unexplained <= MAX_UNEXPLAINED / 2:
        return given
    trials = (run_trial(contrast, geometry, name) for name in ORIENTATIONS[2::2])
    best = min(trials, key=lambda trial: trial.unexplained)
    if not _REPLACEMENT_RATIO * best.unexplained < given.unexplained:
        return given
    is_conjugate = score_phase_sign(best.field) < 0
    return best._replace(orientation=negate_orientation(best.orientation)) if is_conjugate else best
