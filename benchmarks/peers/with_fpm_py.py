"""fpm-py, which does not return its refined pupil, so it is scored with an ideal one."""

import fpm_py
import numpy as np
import torch
from fpm_py.core.structs import AcquisitionSettings, ImageCapture, ImageSeries

from benchmarks.peers.scoring import Stopwatch, compute_fpm_misfit, create_ideal_pupil, read_problem

stack, stopwatch = read_problem(), Stopwatch()
pupil, wavelength_m, pixel_m = create_ideal_pupil(stack), stack["wavelength_m"], stack["pixel_m"]
captures = [
    ImageCapture(torch.from_numpy(frame), torch.from_numpy(led))
    for frame, led in zip(stack["frames"], stack["led_px"], strict=True)
]
series = ImageSeries(captures, AcquisitionSettings(1.0, pixel_m, wavelength_m))
for passes in (1, 2, 4, 8):
    stopwatch.reset_time()
    field = fpm_py.reconstruct(series, 6, pupil_0=torch.from_numpy(pupil), max_iters=passes)
    stopwatch.record_score(
        lambda current=field: compute_fpm_misfit(
            stack, np.fft.fftshift(np.fft.fft2(current)), pupil
        )
    )
stopwatch.print_records()
