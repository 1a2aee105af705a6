"""`slm.object_px` and `camera.shape_px`, on simulated and real cameras."""

from contextlib import closing

import numpy as np
import pytest

from drivers.backends import open_camera
from drivers.camera import CameraSettings, Roi, adapt_settings
from drivers.clock import VirtualClock, sleep_for
from drivers.discovery import discover_devices
from drivers.errors import DeviceError, DeviceMissingError
from drivers.simulated.imperfect import BenchImperfections
from drivers.slm import SlmSettings
from labapp.contract.test_camera import capture_frame
from labapp.profile import Profile
from labapp.simulation import Simulation
from models.common.errors import InputError
from tests.fakes.rig import Rig

SHAPE = (300, 420)


def create_simulation(object_px, flaws=None):
    profile = Profile(slm=SlmSettings(object_px=object_px), camera=CameraSettings(shape_px=SHAPE))
    return Simulation(profile, clock := VirtualClock(), flaws), clock


@pytest.mark.parametrize("object_px", [64, 97, 200])
def test_simulator_matches_dft_of_aperture(object_px):
    simulation, clock = create_simulation(object_px)
    slm, roi = simulation.create_slm(), Roi.around((150, 210), 64)
    slm.load(pattern := np.random.default_rng(0).integers(0, 256, slm.shape, np.uint8))
    slm.show()
    field = np.exp(2j * np.pi * pattern[Roi.around((540, 960), object_px).slices] / 255)
    intensity = np.abs(np.fft.fftshift(np.fft.fft2(field, (762, 762)))) ** 2
    expected = 2e6 * intensity[Roi.around((381, 381), 64).slices] / intensity.sum()
    signal = simulation.compute_signal(roi, clock.now() + 1, clock.now() + 1.002)
    assert signal.numpy() == pytest.approx(expected, rel=1e-2, abs=1e-2)


@pytest.mark.parametrize("flaws", [None, 3])
def test_simulated_sensor_follows_shape(flaws):
    simulation, clock = create_simulation(64, flaws)
    camera = simulation.camera
    camera.arm(Roi(0, 0, *SHAPE), "software")
    camera.set_exposure(0)
    sleep_for(clock, 1)
    counts = capture_frame(camera).counts
    assert camera.shape == counts.shape == SHAPE
    peak_px = np.argwhere(counts == counts.max()).mean(0)
    assert peak_px == pytest.approx((150, 210), abs=20 if flaws else 0.5)
    with pytest.raises(DeviceError, match="does not lie on the 300x420 sensor"):
        camera.arm(Roi(0, 0, 301, 8), "software")


@pytest.mark.parametrize("seed", range(4))
def test_imperfections_stay_on_small_devices(seed):
    slm = SlmSettings(shape_px=(71, 90), stop_centre_px=(35, 45), object_px=65)
    flaws = BenchImperfections.from_seed(seed, slm, CameraSettings(shape_px=SHAPE))
    assert Roi.around(flaws.stop_centre_px, 65).fits(slm.shape_px)
    assert flaws.parameters.axis_px == pytest.approx((150, 210), abs=10)
    assert len(flaws.hot_pixels) == 21 and (flaws.hot_pixels[:, :2].numpy() < SHAPE).all()


def test_imperfect_bench_identity_depends_on_sensor_shape():
    default = Simulation(Profile(), VirtualClock(), 3).camera.identity
    assert default.serial == "flaws 3" != create_simulation(128, 3)[0].camera.identity.serial


def test_axis_follows_shape_unless_stated():
    assert CameraSettings().axis_px == (600, 960)
    assert CameraSettings().updated(gain_db=1).updated(shape_px=SHAPE).axis_px == (150, 210)
    assert CameraSettings(axis_px=(600, 960)).updated(shape_px=SHAPE).axis_px == (600, 960)


@pytest.mark.parametrize(
    "values",
    [{"slm": {"object_px": 31}}, {"slm": {"object_px": 513}}, {"camera": {"shape_px": [0, 8]}}],
)
def test_profile_rejects_size_out_of_range(values):
    with pytest.raises(InputError, match=r"slm\.object_px|camera\.shape_px"):
        Profile.parse(values, "profile")


@pytest.mark.parametrize("values", [{}, {"shape_px": (1024, 1280)}])
def test_settings_record_shape_of_real_camera(values):
    settings = CameraSettings(**values).updated(gain_db=1)
    with Rig(camera="CS135MU") as rig, closing(open_camera(settings, rig.clock)) as camera:
        assert adapt_settings(settings, camera).shape_px == (1024, 1280)


def test_real_camera_rejects_other_stated_shape(monkeypatch):
    monkeypatch.setattr("drivers.discovery.list_screens", lambda _timeout_s: [])
    settings = CameraSettings(shape_px=(1200, 1920))
    with Rig(camera="CS135MU") as rig:
        with pytest.raises(DeviceMissingError, match=r"\(1024, 1280\).*camera\.shape_px"):
            open_camera(settings, rig.clock)
        report = discover_devices(SlmSettings(), settings, None, rig.clock)
    remedies = [result.remedy for result in report.results if not result.ok]
    assert remedies == ["Set camera.shape_px = [1024, 1280]."]
    assert report.profile["camera"]["shape_px"] == [1024, 1280]


def test_default_imperfections_are_stable_for_seed():
    """The figures in docs/benchmarks.md depend on these random draws."""
    flaws = BenchImperfections.from_seed(1, SlmSettings(), CameraSettings())
    assert (flaws.stop_centre_px, flaws.drift) == ((542, 976), pytest.approx(0.029438809))
    assert flaws.parameters.axis_px == pytest.approx((596.74687, 924.98797))
    assert flaws.hot_pixels[399, :2].tolist() == [953, 424]
