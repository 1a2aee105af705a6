"""Whole runs through the real drivers, with every fault that the fake SDKs can have."""

import numpy as np
import pytest

from drivers.errors import DeviceError, DeviceMissingError
from labapp.acquisition.run import Run
from labapp.bench import Bench
from labapp.profile import Profile
from labapp.storage.dataset import Dataset
from labapp.storage.layout import FrameFlag
from models.common.errors import LabError
from tests.acquisition.benches import (
    PLAN,
    call_after_frame,
    call_after_frames,
    call_on_frames,
    create_interrupted_dataset,
    find_flagged_frames,
    open_rig_bench,
)
from tests.acquisition.dataset_checks import find_torn_frames, find_wrong_frames, read_array
from tests.fakes.rig import FAULTS, LED_BOARDS, SLMS, Rig

UNREPORTED_FAULT_CAUSES = {"slm_inverted": "sign of the SLM's phase", "slm_wrong_depth": "depth"}
RIGS = {
    "camera": [("holoeye-v4", None), ("holoeye-v3", "2.x")],
    "slm": [(slm, None) for slm in SLMS],
    "leds": [("holoeye-v4", board) for board in LED_BOARDS],
}


def list_fault_cases(when):
    return [
        (name, slm, leds)
        for name, fault in FAULTS.items()
        for slm, leds in RIGS[fault.device]
        if fault.when == when and fault.applies_to(leds if fault.device == "leds" else slm)
    ]


def resume_run(rig, path):
    with open_rig_bench(rig) as bench:
        assert Run.resuming(bench, path).execute().complete


@pytest.mark.parametrize(
    ("slm", "leds", "frame_px"),
    [("holoeye-v3", None, None), ("holoeye-v4", "1.x", 128), ("holoeye-v3", "line", 131)],
)
def test_run_completes_with_real_drivers(path, awake, slm, leds, frame_px):
    kept_awake = []
    with Rig(slm, leds) as rig, open_rig_bench(rig) as bench:
        run = Run(bench, PLAN.updated(frame_px=frame_px), path)
        outcome = run.execute(call_on_frames(lambda _: kept_awake.append(bool(awake))))
        assert rig.tsi.sensor.armings == 1 and not rig.display.pattern.any()
    assert outcome.complete and not outcome.simulated
    assert kept_awake == [True] * PLAN.count and not awake
    assert not find_wrong_frames(path) and not find_torn_frames(path)
    with Dataset(path) as dataset:
        assert dataset["frames"].shape == (PLAN.count, frame_px or 762, frame_px or 762)
        assert dataset.header.devices["slm"].backend == slm
        assert ("leds" in dataset.header.devices) == bool(leds)
        assert not dataset["record/flags"][:].any()
        settled_s = dataset["record/exposed_at"][:] - dataset["record/shown_at"][:]
        assert settled_s == pytest.approx(rig.slm_settings.settle_s, abs=1e-3)


@pytest.mark.parametrize(("name", "slm", "leds"), list_fault_cases("running"))
def test_run_recovers_from_fault_or_reports_cause(path, use_led_squares, name, slm, leds):
    fault = FAULTS[name]
    cause = UNREPORTED_FAULT_CAUSES.get(name, fault.cause)
    with Rig(slm, leds) as rig:
        find_mismatches = use_led_squares(rig).find_wrong_frames if leds else find_wrong_frames
        with open_rig_bench(rig) as bench:
            run = Run(bench, PLAN, path)
            inject = call_after_frame(5, lambda: rig.inject_fault(name))
            if not cause:
                assert run.execute(inject).complete
                assert (
                    find_flagged_frames(path, FrameFlag.RETAKEN)
                    or not fault.once
                    or fault.device == "leds"
                )
            else:
                with pytest.raises(LabError, match=f"(?s){cause}.*--resume"):
                    run.execute(inject)
                assert not read_array(path, "confirmed").all()
            # Only an unresponsive device may miss the safe state.
            assert not rig.get_active_leds(rig.clock.now()) or name == "leds_silent" or not leds
            assert not rig.display.pattern.any() or (fault.device == "slm" and fault.cause)
        assert not find_mismatches(path)
        rig.clear_fault(name)
        resume_run(rig, path)
    assert not find_mismatches(path)
    with Dataset(path) as dataset:
        assert not dataset.verify_checksums()


@pytest.mark.parametrize(
    ("name", "slm", "leds"),
    [case for case in list_fault_cases("opening") if case[1:] != RIGS["camera"][1]],
)
def test_opening_fault_affects_only_resume(path, use_led_squares, name, slm, leds):
    with Rig(slm, leds) as rig:
        find_mismatches = use_led_squares(rig).find_wrong_frames if leds else find_wrong_frames
        with open_rig_bench(rig) as bench:
            run = Run(bench, PLAN, path)
            events = {3: lambda: rig.inject_fault(name), 7: run.cancel}
            assert run.execute(call_after_frames(events)).frames_done == 8
        rig.clear_fault(name)
        rig.inject_fault(name)  # Some faults need the port to be closed.
        if cause := FAULTS[name].cause:
            with pytest.raises(DeviceMissingError, match=cause):
                resume_run(rig, path)
            rig.clear_fault(name)
        resume_run(rig, path)
    assert not find_mismatches(path)


@pytest.mark.parametrize("slm", SLMS)
def test_closed_slm_window_leaves_last_frame_unconfirmed(path, slm):
    with Rig(slm) as rig, open_rig_bench(rig) as bench:

        def close_window():
            rig.inject_fault("slm_window_closed")
            rig.display.get_status()

        with pytest.raises(DeviceError, match="window was closed"):
            plan = PLAN.updated(exposure_ms=0.1)  # so that the blank frame does not saturate
            Run(bench, plan, path).execute(call_after_frame(PLAN.count - 2, close_window))
    assert not find_wrong_frames(path)
    assert read_array(path, "done")[0] and not read_array(path, "confirmed")[-1]


def test_led_supply_failure_leaves_frame_unconfirmed(path, use_led_squares):
    with Rig(leds="1.x") as rig:
        squares, firmware = use_led_squares(rig), rig.board.firmware
        pulse = firmware.on_pulse

        def fail_and_pulse():
            if firmware.active_leds == {7}:
                rig.inject_fault("leds_power_warning")
            pulse()

        firmware.on_pulse = fail_and_pulse
        with open_rig_bench(rig) as bench, pytest.raises(DeviceError, match="power supply"):
            Run(bench, PLAN, path).execute()
    assert read_array(path, "done")[:7].all() and not read_array(path, "confirmed")[7:].any()
    assert not squares.find_wrong_frames(path)


def test_run_retakes_frame_after_stray_pulse(path):
    with Rig(leds="2.x") as rig, open_rig_bench(rig) as bench:
        run, stray = Run(bench, PLAN, path), call_after_frame(5, rig.tsi.sensor.receive_pulse)
        assert run.execute(stray).complete
    assert find_flagged_frames(path, FrameFlag.RETAKEN) == [6] and not find_wrong_frames(path)


def test_run_resends_lost_pulse(path):
    with Rig(leds="2.x") as rig, open_rig_bench(rig) as bench:
        miss = call_after_frame(5, lambda: rig.inject_fault("leds_lost_command"))
        assert Run(bench, PLAN, path).execute(miss).complete
    assert find_flagged_frames(path, FrameFlag.RETAKEN) == [6] and not find_wrong_frames(path)


def test_run_stops_after_repeated_lost_triggers(rig, path, monkeypatch):
    drop_triggers = call_after_frame(
        5, lambda: monkeypatch.setattr(rig.tsi.sensor, "trigger", lambda: None)
    )
    with open_rig_bench(rig) as bench, pytest.raises(DeviceError, match="sent no frame, 4 times"):
        Run(bench, PLAN, path).execute(drop_triggers)
    assert read_array(path, "done").any() and not find_wrong_frames(path)


def test_preflight_detects_unpowered_leds(path, use_led_squares):
    with Rig(leds="1.x") as rig:
        use_led_squares(rig)
        rig.inject_fault("leds_power_warning")
        with open_rig_bench(rig) as bench, pytest.raises(LabError, match=r"no light.*power supply"):
            Run(bench, PLAN, path).execute()
    assert not path.exists()


def test_run_applies_exposure_factor_of_each_request(path, use_led_squares):
    with Rig(leds="2.x") as rig:
        squares = use_led_squares(rig)
        with open_rig_bench(rig) as bench:
            outcome = Run(bench, PLAN, path).execute()
    factors = read_array(path, "record/exposure_s") / outcome.exposure_s
    assert factors == pytest.approx(np.tile([1, 0.5], PLAN.count // 2), rel=0.01)
    assert not squares.find_wrong_frames(path) and len(read_array(path, "dark")) == 2


def test_dataset_is_marked_simulated_with_one_simulated_device(rig, path):
    with open_rig_bench(rig, simulate=["camera"]) as bench:
        create_interrupted_dataset(bench, path)
    with Dataset(path) as dataset:
        devices = dataset.header.devices
        assert dataset.header.simulated and devices["camera"].simulated
        assert not devices["slm"].simulated
    assert not find_wrong_frames(path)
    with pytest.raises(LabError, match="another Camera"):
        resume_run(rig, path)


def test_run_retakes_nothing_when_frame_count_restarts(rig, path):
    rig.inject_fault("camera_count_restarts")
    with open_rig_bench(rig) as bench:
        assert Run(bench, PLAN, path).execute().complete
    assert rig.tsi.sensor.armings == 1
    assert not find_flagged_frames(path, FrameFlag.RETAKEN) and not find_wrong_frames(path)


def test_run_completes_on_cs135mu_with_default_profile(path):
    with Rig(camera="CS135MU") as rig, Bench(Profile(), clock=rig.clock) as bench:
        rig.scene.axis_px = 512, 640
        assert Run(bench, PLAN.updated(count=2, frame_px=None), path).execute().complete
    frames = read_array(path, "frames")
    assert frames.shape == (2, 762, 762) and 100 < frames.max() < 1023
