"""Iterations on a device other than the host: the meta device, and a GPU if there is one."""

import numpy as np
import pytest
import torch

from benchmarks.lpr_simulation import simulate_cdi, simulate_cdp, simulate_slm
from models.common.device import Convergence
from models.common.metrics import compute_psnr_db
from models.common.progress import ignore_progress
from models.lpr import shrink_wrap
from models.lpr.cdi_projection import CdiProjection
from models.lpr.cdp import CdpProjection
from models.lpr.slm import SlmProjection
from models.lpr.solver import Schedule, StagedSolver
from models.operators.decimated import DecimatedOperator
from models.operators.slm import SlmOperator
from models.optics.conditions import ImagingConditions
from models.optics.fidelity import DataFidelity
from models.options import SolverOptions
from models.sisprnet.refinement import phase as phase_refinement
from models.sisprnet.refinement import pupil as pupil_refinement
from models.sisprnet.refinement.basis import ObjectBasis
from models.solve import solve, solve_single
from tests.models.host_sync import META, SyncCounter
from tests.models.objects import create_field, load_image, run_method, score_result

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
PHASE = 3 * load_image(shape=(128, 128)) - 1.5


def create_meta_fidelity(*shape):
    bounds = torch.empty(shape, dtype=torch.bool, device=META)
    return DataFidelity.from_amplitudes(torch.empty(shape, device=META), bounds)


def create_meta_fields(*shape):
    return torch.empty(shape, dtype=torch.complex64, device=META)


def create_cdi_projection():
    support = torch.empty(1, 1, 32, 32, dtype=torch.bool, device=META)
    return CdiProjection.from_support(support, create_meta_fidelity(1, 1, 64, 64))


@pytest.fixture
def meta_solver(monkeypatch):
    monkeypatch.setattr("models.lpr.solver.resolve_device", lambda _: META)
    return StagedSolver(SolverOptions(method="lpr"), ignore_progress)


@pytest.mark.parametrize("relaxation", [0, 0.9])
@pytest.mark.parametrize("modality", ["cdp", "cdi", "slm"])
def test_lpr_iterations_never_synchronise(meta_solver, modality, relaxation):
    masks, fidelity = create_meta_fields(2, 32, 32), create_meta_fidelity(3, 2, 32, 32)
    if modality == "slm":
        conditions = ImagingConditions(ImagingConditions().geometry.updated(object_px=32))
        projection = SlmProjection(
            SlmOperator(conditions.create_model(32).to(META), masks), fidelity
        )
    elif modality == "cdp":
        projection = CdpProjection.from_masks(masks, fidelity, 1.9, 0.5)
    else:
        projection = create_cdi_projection()
    projection, objects = projection.with_relaxation(relaxation), create_meta_fields(3, 1, 32, 32)
    schedule = Schedule(2, relative_tolerance=1e-4, noise_tolerance=0.1)
    with SyncCounter() as counter:
        state = meta_solver.run_stage(projection, objects, schedule, meta_solver.denoiser)
    assert counter.synchronisations == []
    assert (state.objects.shape, state.misfit.shape) == (objects.shape, (3, 1, 1, 1))


def test_shrink_wrap_steps_never_synchronise(meta_solver, monkeypatch):
    for name in "AREA_FRACTIONS", "SIGMAS_PX":
        monkeypatch.setattr(shrink_wrap, name, getattr(shrink_wrap, name)[:2])
    monkeypatch.setattr(shrink_wrap, "SEARCH", Schedule(1))
    projection, starts = create_cdi_projection(), create_meta_fields(3, 1, 32, 32)
    with SyncCounter() as counter:
        costs, _, _ = shrink_wrap.shrink_supports(meta_solver, projection, starts)
    assert counter.synchronisations == []
    assert costs.shape == (3, 1, 1, 1)


def test_refinement_iterations_never_synchronise(monkeypatch):
    monkeypatch.setattr(phase_refinement, "MAX_ITERATION_COUNT", 6)
    basis = ObjectBasis(32, 128, None, META)
    operator = DecimatedOperator(ImagingConditions(), 128, META)
    phase = torch.empty(3, 1, 128, 128, device=META)
    fidelity = create_meta_fidelity(*operator.forward(operator.quantise_phase(phase)).shape)
    start = basis.downsample(phase)
    with SyncCounter() as counter:
        phase_refinement.minimise_misfit(start, basis, operator, fidelity)
    assert counter.synchronisations == []

    # Fused Adam has no meta kernel.
    monkeypatch.setattr(torch.optim, "Adam", lambda groups, **_: torch.optim.SGD(groups))
    counts = []
    for iteration_count in 1, 1, 3:  # the first call fills the caches
        monkeypatch.setattr(pupil_refinement, "ITERATION_COUNT", iteration_count)
        with SyncCounter() as counter:
            pupil_refinement.refine_phase_and_pupil(phase, basis, operator, fidelity)
        counts.append(len(counter.synchronisations))
    assert counts[1] == counts[2]


def test_sync_count_does_not_grow_with_iterations():
    with SyncCounter() as counter:
        result = run_method(simulate_cdp(load_image(), 3, 15), "hio", device="cpu")
    assert result.iteration_count > 150
    assert len(counter.synchronisations) < 10


def test_convergence_freezes_converged_objects():
    previous, updated = torch.zeros(2, 1, 1, 1), torch.ones(2, 1, 1, 1)
    convergence = Convergence(previous)
    assert not convergence.update(torch.tensor([True, False]).view(2, 1, 1, 1))
    assert convergence.freeze(previous, updated).flatten().tolist() == [0, 1]
    assert convergence.update(torch.tensor([False, True]).view(2, 1, 1, 1))


@needs_cuda
@pytest.mark.parametrize(
    ("truth", "simulate"),
    [
        (create_field(2), lambda truth: simulate_cdp(truth, 5, 15)),
        (create_field(1.5, (31, 36)), lambda truth: simulate_cdi(truth, 40)),
        (np.exp(1j * PHASE), lambda _: simulate_slm(PHASE[None], 5)),
    ],
)
def test_cuda_lpr_matches_cpu(truth, simulate):
    cuda, cpu = (run_method(simulate(truth), device=device) for device in ("cuda", "cpu"))
    assert cuda.runtime == torch.cuda.get_device_name()
    assert score_result(cuda, truth, True)[1] > score_result(cpu, truth, True)[1] - 2


@needs_cuda
def test_cuda_refinement_matches_cpu():
    phases = np.full((3, 128, 128), -2.4, np.float32)
    for index, phase in enumerate(phases):
        phase[20:108, 30 + 5 * index : 98] = np.linspace(0, 1.5, 88)[:, None]
    measurement, options = simulate_slm(phases), SolverOptions(refine=True, device="cuda")
    single = solve_single(measurement.select_objects([0]), options)
    on_gpu, on_cpu = solve(measurement, options), solve(measurement, options.updated(device="cpu"))
    assert "CUDA graph" in single.runtime
    for result, expected in zip([single, *on_gpu], [on_cpu[0], *on_cpu], strict=True):
        assert compute_psnr_db(result.phase, expected.phase) > 35
        assert result.misfit == pytest.approx(expected.misfit, rel=0.2)
