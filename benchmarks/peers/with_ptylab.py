"""PtyLab's two FPM engines, which both refine the pupil."""

import sys
from pathlib import Path

import h5py
import numpy as np
import PtyLab

from benchmarks.peers.scoring import PTYLAB_PASSES, Stopwatch, compute_fpm_misfit, read_problem

LED_DISTANCE_M = 0.09

stack, path, stopwatch = read_problem(), Path(sys.argv[1]).with_suffix(".hdf5"), Stopwatch()
tangents = stack["led_na"] / np.sqrt(1 - (stack["led_na"] ** 2).sum(axis=1, keepdims=True))
with h5py.File(path, "w") as file:
    file.update(ptychogram=stack["frames"], encoder=-tangents * LED_DISTANCE_M, NA=stack["na"])
    file.update(wavelength=stack["wavelength_m"], dxd=stack["pixel_m"])
    file.update(zled=LED_DISTANCE_M, magnification=1.0)
for name, passes in PTYLAB_PASSES.items():
    _, state, params, _, engine, _ = PtyLab.easyInitialize(
        path, getattr(PtyLab.Engines, name), "FPM", dummyMonitor=True
    )
    state.initialProbe, state.initialObject = "circ", "upsampled"
    state.initializeObjectProbe()
    params.gpuSwitch, engine.numIterations = False, 1
    stopwatch.reset_time()
    for _ in range(passes):
        list(engine.reconstruct() or ())
        stopwatch.record_score(
            lambda current=state: compute_fpm_misfit(
                stack, current.object.squeeze(), current.probe.squeeze()
            )
        )
stopwatch.print_records()
