"""A short end-to-end test on the simulated bench."""

import tempfile
import time
from pathlib import Path
from typing import Any

from labapp.acquisition.run import Run
from labapp.bench import Bench
from labapp.calibration_run import CalibrationRun
from labapp.plan import Plan
from labapp.profile import Profile
from labapp.reconstruction.files import reconstruct
from models.common.progress import ProgressCallback
from models.optics.aperture import Aperture

FRAME_COUNT = 64
MIN_PSNR_DB = 27.5


def run_self_test(
    profile: Profile, flaws: int | None, on_progress: ProgressCallback, device: str | None = None
) -> dict[str, Any]:
    """Acquire and reconstruct; return the summary. With `flaws`, also calibrate.

    The result is refined unless the bench is the ideal, square one that the weights know.
    """
    refine = flaws is not None or profile.slm.create_aperture() != Aperture()
    bench = Bench(profile, simulate=True, flaws=flaws, calibration="none")
    with tempfile.TemporaryDirectory() as directory, bench:
        if flaws is not None:
            CalibrationRun(bench, remember=False, device=device).execute(on_progress)
        dataset, start_s = Path(directory, "dataset.h5"), time.perf_counter()
        Run(bench, Plan(count=FRAME_COUNT), dataset).execute(on_progress)
        rate = FRAME_COUNT / (time.perf_counter() - start_s)
        summary = reconstruct(dataset, refine=refine, device=device, watch=on_progress)
    passed = summary["psnr_db"] >= MIN_PSNR_DB and not summary["refused"]
    return summary | {"acquired_per_s": rate, "passed": passed}
