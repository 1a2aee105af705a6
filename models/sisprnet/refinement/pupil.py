"""The maximum a posteriori object and bench, from one frame that the forward model does not fit.

Each unknown is a change in units of its prior standard deviation, so the prior is a sum of
squares. The noise level is unknown, which makes the data term a logarithm: the worse a frame can
be fitted, the less it moves the network's output.
"""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR

from models.common.tensors import OBJECT_AXES, compute_energy
from models.operators.decimated import DecimatedOperator
from models.optics.fidelity import DataFidelity
from models.optics.legendre import count_terms, create_degree_weights
from models.optics.pupil import create_pupil
from models.sisprnet.refinement.basis import ObjectBasis

ITERATION_COUNT, BENCH_ONLY_ITERATION_COUNT = 60, 6
OBJECT_RATE, BENCH_RATE = 0.28, 0.2
INDEPENDENT_FRACTION = 0.3
"""Of the frame's samples."""
UPDATE_DAMPING = 0.85
"""The remaining model error has leaked into the change, so only this fraction is applied."""
BACKGROUND_RAD, FOREGROUND_RAD, FAINT_RAD = 0.03, 0.35, 0.5
"""The network's typical error in the background, and its increase above `FAINT_RAD`."""

_BENCH_DEVIATIONS = [
    0.3 * create_degree_weights(6) ** 2,  # the beam's logarithm
    0.3 * create_degree_weights(4) ** 3 * (torch.arange(count_terms(4)) > 0),  # the wavefront
    *[torch.tensor([0.15, 0.12, 0.04])] * 2,  # real and imaginary parts of harmonics 0, 2 and -1
    torch.tensor([0.3]),  # the pedestal's logarithm
]


@torch.enable_grad()
def refine_phase_and_pupil(
    phase: Tensor, basis: ObjectBasis, operator: DecimatedOperator, fidelity: DataFidelity
) -> Tensor:
    """Refine (batch, 1, object_px, object_px) phases, each with a bench of its own."""
    start, bench_deviation = basis.downsample(phase), torch.cat(_BENCH_DEVIATIONS).to(phase.device)
    foreground = ((start - basis.limits_rad[0]) / FAINT_RAD).clamp(0, 1)
    deviation = (
        BACKGROUND_RAD + FOREGROUND_RAD * (foreground + F.max_pool2d(foreground, 3, 1, 1)) / 2
    )
    change = torch.zeros_like(start, requires_grad=True)
    bench = start.new_zeros(len(start), 1, len(bench_deviation), requires_grad=True)
    groups = [{"params": [change], "lr": OBJECT_RATE}, {"params": [bench], "lr": BENCH_RATE}]
    optimiser = torch.optim.Adam(groups, betas=(0.8, 0.95), fused=True)
    schedule = LambdaLR(
        optimiser, [lambda i: _decay_rate(i) * (i >= BENCH_ONLY_ITERATION_COUNT), _decay_rate]
    )
    weight = INDEPENDENT_FRACTION * fidelity.amplitudes.count_nonzero(OBJECT_AXES)
    for _ in range(ITERATION_COUNT):
        parts = (bench_deviation * bench).split(list(map(len, _BENCH_DEVIATIONS)), 2)
        log_beam, wavefront, real, imaginary, log_pedestal = parts
        intensity = operator.predict_intensity(
            basis.upsample(start + deviation * change),
            create_pupil(log_beam, wavefront, phase.shape[-1]),
            torch.complex(real, imaginary).view(-1, 3, 1, 1),
        )
        predicted = (intensity + fidelity.pedestal * log_pedestal[..., None].exp()).sqrt()
        data_term = weight @ compute_energy(fidelity.compute_error(predicted)).flatten().log()
        optimiser.zero_grad()
        (data_term + change.square().sum() + bench.square().sum()).backward()
        optimiser.step()
        schedule.step()
        with torch.no_grad():
            change.copy_((basis.clamp_phase(start + deviation * change) - start) / deviation)
    return basis.clamp_phase(phase + basis.upsample(UPDATE_DAMPING * deviation * change.detach()))


def _decay_rate(iteration: int) -> float:
    return min(1, 1.5 * (1 - iteration / ITERATION_COUNT))
