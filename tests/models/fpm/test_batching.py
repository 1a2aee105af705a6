from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from models.common.device import CPU
from models.common.progress import ignore_progress
from models.denoisers.tv import denoise_tv
from models.lpr.fpm import reconstruct
from models.lpr.fpm.estimate import MicroscopeEstimate
from models.lpr.fpm.frames import compute_bright_amplitude
from models.lpr.fpm.tiles import TileBatch
from models.lpr.solver import Schedule, StagedSolver
from models.operators.fpm import FpmOperator
from models.options import SolverOptions
from tests.models.fpm.simulation import simulate_microscope
from tests.models.host_sync import META, SyncCounter

REGIONS = [np.s_[0:16, 0:20], np.s_[16:32, 18:38], np.s_[32:48, 36:56]]


@pytest.fixture(params=[True, False], ids=["views", "gather"])
def indexing(request, monkeypatch):
    """Run on the CPU with its own indexing, and with that of a GPU."""
    monkeypatch.setattr(FpmOperator, "_uses_views", request.param)


@pytest.fixture
def short_stages(monkeypatch):
    monkeypatch.setattr(reconstruct, "BASELINE", Schedule(1))
    for name in ("COARSE", "FINE"):
        stage = replace(getattr(reconstruct, name), schedule=Schedule(1), max_sweep_count=3)
        monkeypatch.setattr(reconstruct, name, stage)


def make_random_operator(generator):
    """Its windows lie inside, across the edge of, and outside the spectrum."""
    pupil = torch.randn(2, 7, 9, dtype=torch.complex64, generator=generator)
    centres_px = 12 * torch.randn(2, 20, 2, generator=generator)
    gains = torch.rand(2, 20, generator=generator)
    return FpmOperator(pupil, centres_px, gains, (24, 28), (12, 14), (10, 11))


def prepare_solve(regions, method="lpr", device=CPU):
    """Return a function that solves `regions` of a stack with saturated and invalid pixels."""
    measurement = simulate_microscope((48, 56)).measurement
    valid = np.ones((48, 56), bool)
    valid[3, 4] = False
    measurement = replace(measurement, valid=valid, full_scale=2400)
    unit = compute_bright_amplitude(measurement)
    tiles = TileBatch.from_regions(measurement, regions, unit, 0, device)
    sample = TileBatch.from_regions(measurement, REGIONS[:1], unit, 0, device)
    start = MicroscopeEstimate.from_nominal(sample, 0.4).reorder_leds(sample.led_indices.argsort())
    solver = StagedSolver(SolverOptions(method=method, device="cpu"), ignore_progress)
    solver.denoiser = denoise_tv

    def solve_tiles():
        objects, estimate = reconstruct.reconstruct_tiles(solver, tiles, start, refine=True)
        scores = reconstruct.assess_tiles(tiles, estimate, objects)
        return objects, estimate.pupil_terms, scores.misfit, scores.compute_residuals()

    return solve_tiles


@pytest.mark.usefixtures("indexing")
@pytest.mark.parametrize("leds", [slice(None), slice(3, 11)])
@pytest.mark.parametrize("seed", range(3))
def test_operator_adjoint_preserves_inner_product(seed, leds):
    operator = make_random_operator(generator := torch.Generator().manual_seed(seed))
    spectra = torch.randn(2, 1, 24, 28, dtype=torch.complex64, generator=generator)
    predicted = operator.forward(spectra, leds)
    fields = torch.randn(predicted.shape, dtype=torch.complex64, generator=generator)
    expected = torch.linalg.vecdot(fields.flatten(1), predicted.flatten(1))
    actual = torch.linalg.vecdot(operator.adjoint(fields, leds).flatten(1), spectra.flatten(1))
    assert expected.abs().min() > 1
    assert_close(actual, expected, rtol=1e-4, atol=0)


@pytest.mark.usefixtures("short_stages")
def test_gathered_windows_give_same_result_as_views(monkeypatch):
    expected = prepare_solve(REGIONS)()
    monkeypatch.setattr(FpmOperator, "_uses_views", False)
    assert_close(prepare_solve(REGIONS)(), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("method", ["lpr", "ap"])
def test_batch_of_tiles_equals_single_tiles(method):
    singles = [prepare_solve([region], method)() for region in REGIONS]
    expected = tuple(map(torch.cat, zip(*singles, strict=True)))
    assert_close(prepare_solve(REGIONS, method)(), expected, rtol=0, atol=1e-3)


@pytest.mark.usefixtures("short_stages")
@pytest.mark.parametrize("method", ["lpr", "ap"])
@pytest.mark.parametrize("device", [CPU, META], ids=str)
def test_iterations_never_synchronise(device, method):
    solve_tiles = prepare_solve(REGIONS[:2], method, device)
    with SyncCounter() as counter:
        outputs = solve_tiles()
    assert counter.synchronisations == []
    assert {output.device for output in outputs} == {device}
