"""deepinv's plug-and-play gradient descent with labapp's denoiser. It receives the noise level.

The denoiser needs safetensors and psutil in deepinv's environment.
"""

import deepinv
import numpy as np
import torch
from deepinv.optim import PGD, AmplitudeLoss, PnP

from benchmarks.peers.scoring import Stopwatch, compute_psnr_db, read_problem
from models.denoisers.inference import load_denoiser

ITERATION_COUNT = 20

problem = read_problem()
truth, is_cdp = problem["truth"], "masks" in problem
frames = torch.from_numpy(np.fft.ifftshift(problem["frames"], axes=(1, 2)))[None]
masks = torch.from_numpy(problem["masks"]) if is_cdp else torch.ones(1, 1, 1)
rows, columns = truth.shape
denoiser = load_denoiser("ffdnet", torch.device("cpu"))
linear = deepinv.physics.LinearPhysics(
    A=lambda x: torch.fft.fft2(masks * x, frames.shape[2:], norm="ortho"),
    A_adjoint=lambda y: (
        (masks.conj() * torch.fft.ifft2(y, norm="ortho")[..., :rows, :columns]).sum(1, True).real
    ),
)


def denoise_and_score(images: torch.Tensor, sigma: float) -> torch.Tensor:
    denoised = denoiser(images, torch.full((1, 1, 1, 1), float(sigma))).clamp(min=0)
    stopwatch.record_score(lambda: compute_psnr_db(denoised[0, 0].numpy(), truth))
    return denoised


stopwatch, level = Stopwatch(), float(frames.sum() / len(masks) / truth.size) ** 0.5
start = torch.full((1, 1, rows, columns), level)
start += 0 if is_cdp else 0.1 * torch.randn(start.shape, generator=torch.Generator().manual_seed(0))
for step, last in (0.5, 0.7), (0.5, 1.1), (0.7, 1.1):
    sigmas = np.geomspace(
        0.2, last * float(problem["noise"]) / len(masks) ** 0.5, ITERATION_COUNT // 2
    )
    solver = PGD(
        AmplitudeLoss(),
        PnP(denoise_and_score),
        stepsize=step / len(masks),
        sigma_denoiser=[*sigmas, *[sigmas[-1]] * (ITERATION_COUNT // 2)],
        max_iter=ITERATION_COUNT,
    )
    stopwatch.reset_time()
    solver(frames, deepinv.physics.PhaseRetrieval(linear), init=start)
stopwatch.print_records()
