"""fpm-rs's EPRY, which refines the pupil and background, with and without the LEDs' brightness."""

import fpm_rs
import numpy as np

from benchmarks.peers.scoring import Stopwatch, compute_fpm_misfit, read_problem

stack, stopwatch = read_problem(), Stopwatch()
shape, wavelength_m = stack["frames"].shape[1:], float(stack["wavelength_m"])
optics = fpm_rs.Optics(wavelength_m, float(stack["na"]), 1.0, float(stack["pixel_m"]))
rounded_px = np.round(stack["led_px"][:, ::-1])  # it fits far worse between the spectrum's samples
leds = fpm_rs.Illumination(
    fpm_rs.KVectorList(2 * np.pi / (shape[0] * float(stack["pixel_m"])) * rounded_px.copy())
)
model = fpm_rs.compile_model(optics, leds, shape, (4 * shape[0], 4 * shape[1]))
task = fpm_rs.ReconstructionProblem(stack["frames"].astype(float), model)
for gains in (False, True):
    for passes in (1, 4, 16, 20, 24, 28, 32):
        stopwatch.reset_time()
        solver = fpm_rs.Epry(iterations=passes, recover_frame_gains=gains, recover_background=True)
        result = solver.run(task)
        stopwatch.record_score(
            lambda current=result: compute_fpm_misfit(
                stack, current.object_spectrum, current.recovered_pupil
            )
        )
stopwatch.print_records()
