"""slmsuite's simulated camera on its fastest path: a 128x128 aperture in a 762x762 field."""

import numpy as np
from slmsuite.hardware.cameras.simulated import GaussianDetectorNoise, SimulatedCamera
from slmsuite.hardware.slms.simulated import SimulatedSLM

from benchmarks.peers.scoring import Stopwatch, read_problem

problem, stopwatch = read_problem(), Stopwatch()
side, patterns = 762, problem["patterns"]
aperture, beam = (slice((side - 128) // 2, (side + 128) // 2),) * 2, np.zeros((side, side))
beam[aperture] = 1
slm = SimulatedSLM((side, side), source={"amplitude_sim": beam, "phase_sim": 0 * beam})
camera = SimulatedCamera(slm, noise=GaussianDetectorNoise(read=1 / 4096), bitdepth=12)
slm_image = np.zeros((side, side), np.uint8)
for pattern in patterns:
    slm_image[aperture] = pattern
    stopwatch.reset_time()
    slm.set_phase(slm_image, settle=False)
    stopwatch.record_score(camera.get_image().mean)
stopwatch.print_records()
