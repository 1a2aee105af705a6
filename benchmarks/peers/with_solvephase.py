"""solvephase in single precision, from a flat start in CDP and with positivity in CDI."""

import numpy as np
import solvephase
from solvephase.algorithms.wirtinger import wirtinger
from solvephase.operators import CodedDiffractionOperator

from benchmarks.peers.scoring import Stopwatch, compute_psnr_db, read_problem

problem = read_problem()
truth, stopwatch = problem["truth"], Stopwatch()
if "masks" in problem:
    backend = solvephase.get_backend("cpu", "single")
    operator = CodedDiffractionOperator(problem["masks"], backend=backend)
    frames = np.fft.ifftshift(problem["frames"], axes=(1, 2))
    flat = np.full(truth.shape, np.sqrt(frames.mean()), np.complex64)
    for method in ("raf", "lbfgs"):
        stopwatch.reset_time()
        wirtinger(
            operator,
            frames,
            method=method,
            init=flat,
            iterations=40,
            check_every=1,
            callback=lambda _, result, __: stopwatch.record_score(
                lambda: compute_psnr_db(result, truth)
            ),
        )
else:
    support = problem["support"]
    for schedule in ("hio:500,er:100", "raar:500,er:100"):
        stopwatch.reset_time()
        solvephase.cdi(
            problem["frames"][0],
            support,
            schedule=schedule,
            intensity=True,
            constraint="positive",
            precision="single",
            seed=0,
            callback=lambda _, result, __: stopwatch.record_score(
                lambda: compute_psnr_db(result[support].reshape(truth.shape), truth)
            ),
        )
stopwatch.print_records()
