"""Small objects from scikit-image's sample images."""

import numpy as np
from skimage import data, transform

from benchmarks.lpr_simulation import create_complex_object, score_field
from models.options import SolverOptions
from models.solve import solve_single


def load_image(name="camera", shape=(64, 80)):
    return transform.resize(getattr(data, name)(), shape, anti_aliasing=True).astype(np.float32)


def create_field(range_rad, shape=(64, 80)):
    return create_complex_object(load_image("coins", shape), load_image("camera", shape), range_rad)


def run_method(measurement, method="lpr", **options):
    return solve_single(measurement, SolverOptions(method=method, **options))


def score_result(result, truth, allows_twin=False):
    """PSNR of the amplitude and of the phase."""
    return np.array(score_field(result, truth, allows_twin))
