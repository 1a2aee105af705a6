"""Benches of real drivers over fake SDKs, and short runs on them."""

import numpy as np
import torch

from labapp.acquisition.capture import CaptureRequest
from labapp.acquisition.modes.base import AcquisitionMode
from labapp.acquisition.run import Run
from labapp.bench import Bench
from labapp.plan import Plan
from labapp.profile import Profile
from labapp.storage.layout import FrameFlag
from tests.acquisition.dataset_checks import is_within_noise, read_array

PLAN = Plan(count=12, frame_px=128)
FPM_PLAN = Plan(mode="fpm", illumination={"layout": "grid", "size": 3}, frame_px=128)


def create_rig_profile(rig):
    """An LED board, if there is one, triggers the camera."""
    camera = rig.camera_settings.updated(trigger="hardware" if rig.led_settings else "software")
    return Profile(slm=rig.slm_settings, camera=camera, leds=rig.led_settings)


def open_rig_bench(rig, simulate=False):
    return Bench(create_rig_profile(rig), simulate, rig.clock)


def call_on_frames(callback):
    """Return a progress callback that calls `callback(index)` for each stored frame."""

    def on_progress(progress):
        if progress.preview and progress.preview.index is not None:
            callback(progress.preview.index)

    return on_progress


def call_after_frames(actions):
    """Return a progress callback that calls `actions[index]` when that frame is first stored."""
    pending = dict(actions)
    return call_on_frames(lambda index: pending.pop(index, lambda: None)())


def call_after_frame(index, action):
    return call_after_frames({index: action})


def create_interrupted_dataset(bench, path, plan=PLAN):
    """Leave a dataset with five frames done."""
    run = Run(bench, plan, path)
    assert run.execute(call_after_frame(4, run.cancel)).frames_done == 5


def dim_laser(bench, power, seconds):
    """From now on, and for `seconds`, the laser has this relative `power`."""
    start = bench.clock.now()
    bench.simulation.scene.power = lambda at: power if start <= at < start + seconds else 1.0


def shift_beam(bench, shift_px=15):
    """Move the beam from its original position, which no device reports."""
    row, column = bench.profile.camera.axis_px
    bench.simulation.scene.axis_px = row, column + shift_px


def find_flagged_frames(path, flag: FrameFlag):
    return np.flatnonzero(read_array(path, "record/flags") & flag).tolist()


class LedSquares(AcquisitionMode):
    """A scene in which each LED illuminates its own square, and a mode that steps through them."""

    devices, count, mean_exposure_factor = ("camera", "leds"), PLAN.count, 0.75
    frame_scale, bin_px = 1, 1
    codes = tuple(CaptureRequest(leds=(led,)) for led in (5, 10, 3))
    darks = CaptureRequest(leds=(), exposure_factor=0), CaptureRequest(leds=())

    def __init__(self, rig):
        self._rig, self.constants, self.row_template = rig, {}, {}

    def compute_signal(self, _roi, start, end):
        return self._render_leds(self._rig.get_active_leds(start), end - start)

    def create_request(self, index):
        return CaptureRequest(leds=(index,), exposure_factor=0.5 ** (index % 2), may_be_dim=True)

    def get_source_name(self, index):
        return f"LED {index}"

    def sample_requests(self):
        return self.codes

    def compute_fingerprint(self, _on_progress):
        return "squares"

    def find_wrong_frames(self, path):
        frames, exposures = read_array(path, "frames"), read_array(path, "record/exposure_s")
        return [
            led
            for led in np.flatnonzero(read_array(path, "confirmed"))
            if not is_within_noise(frames[led], self._render_leds([led], exposures[led]).numpy())
        ]

    def _render_leds(self, leds, exposure_s):
        signal = torch.zeros(128, 128)
        for led in leds:
            row, column = divmod(int(led), 4)
            signal[32 * row : 32 * row + 32, 32 * column : 32 * column + 32] = 5e5 * exposure_s
        return signal
