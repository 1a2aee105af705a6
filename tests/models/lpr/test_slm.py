from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.lpr_simulation import simulate_slm
from models.common.errors import InputError
from models.common.metrics import compute_psnr_db, remove_global_phase
from models.measurement import Measurement
from models.optics.aperture import Aperture
from models.optics.conditions import ImagingConditions
from models.optics.geometry import PAPER_GEOMETRY, FourierGeometry
from models.optics.objects import phase_to_grey
from models.optics.parameters import BenchParameters
from models.options import SolverOptions
from models.solve import solve
from tests.models.objects import load_image, run_method, score_result


def load_phase(name="camera", size=128):
    grey = load_image(name, (size, size))
    return 4 * ((grey - grey.min()) / np.ptp(grey) - 0.5)


PHASE = load_phase()
TRUTH = np.exp(1j * PHASE)
DEFOCUSED = simulate_slm(PHASE[None], frame_px=192)


def test_coded_frames_give_phase_with_centred_range():
    result = run_method(simulate_slm(PHASE[None], 5), denoiser="tv")
    assert score_result(result, TRUTH)[1] > 38
    assert compute_psnr_db(result.phase, PHASE) > 30
    assert result.fits
    np.testing.assert_allclose(result.amplitude, 1, atol=1e-4)


def test_lpr_beats_ap_on_one_defocused_frame():
    lpr, ap = run_method(DEFOCUSED, denoiser="tv"), run_method(DEFOCUSED, "ap")
    assert score_result(lpr, TRUTH)[1] > max(25, score_result(ap, TRUTH)[1] + 5)


def test_wrong_masks_do_not_fit():
    measurement = simulate_slm(PHASE[None], 2, frame_px=128)
    conditions = replace(measurement.geometry, masks=measurement.geometry.masks[::-1])
    assert not run_method(replace(measurement, geometry=conditions), denoiser="tv").fits


def test_real_option_is_rejected():
    with pytest.raises(InputError, match="phase-only"):
        run_method(DEFOCUSED, real=True)


def test_batch_equals_single_objects_and_rejects_only_bad_frames():
    phases = np.stack([load_phase(name, 48) for name in ("camera", "coins", "moon", "text")])
    geometry = FourierGeometry(order_px=200, curvature_rad_px2=0.01, object_px=48)
    measurement = simulate_slm(phases, 4, 200, geometry)
    measurement = replace(measurement, frames=measurement.frames.astype(np.float32))
    measurement.frames[1], measurement.frames[2, 0, 0, 0] = 0, np.nan
    first, dark, invalid, last = solve(measurement, SolverOptions(denoiser="tv"))
    assert "no light" in str(dark) and "NaN" in str(invalid)
    for index, result in (0, first), (3, last):
        single = run_method(measurement.select_objects([index]), denoiser="tv")
        assert compute_psnr_db(remove_global_phase(result.phase, single.phase), single.phase) > 60
        assert result.misfit == pytest.approx(single.misfit, rel=0.01)
        assert score_result(result, np.exp(1j * phases[index]))[1] > 35


@pytest.mark.parametrize(
    ("object_px", "order_px", "full_scale", "sign"), [(64, 1100, 255, 1), (200, 420, 65535, -1)]
)
def test_lpr_follows_optics_bit_depth_and_round_aperture(object_px, order_px, full_scale, sign):
    curvature = sign * PAPER_GEOMETRY.normalised_defocus_rad / object_px**2
    geometry = FourierGeometry(order_px=order_px, curvature_rad_px2=curvature, object_px=object_px)
    bench = BenchParameters(aperture=Aperture.from_nominal("round", 4, object_px))
    conditions, truth = ImagingConditions(geometry, bench=bench), load_phase(size=object_px)
    patterns = phase_to_grey(torch.tensor(truth).float() + conditions.create_carrier_phase())
    intensity = conditions.create_model(min(order_px, 600)).predict_intensity(patterns)
    frame = (full_scale * intensity / intensity.max()).round().numpy()
    result = run_method(Measurement(frame[None, None], conditions, 0.0, full_scale), denoiser="tv")
    mask = conditions.aperture_mask
    assert compute_psnr_db(remove_global_phase(result.phase, truth, mask), truth, mask=mask) > 24
