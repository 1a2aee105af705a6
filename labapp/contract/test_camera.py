"""The contract of `Camera`."""

from typing import Any

import numpy as np
import pytest
from numpy.typing import NDArray

from drivers.camera import Camera, Frame, Roi
from drivers.clock import sleep_for
from drivers.errors import DeviceError
from labapp.contract import DeviceUnderTest

CameraUnderTest = DeviceUnderTest[Camera]
ROI = Roi(36, 36, 128, 128)


def create_grid_marks(roi: Roi) -> NDArray[np.bool_]:
    """Return a mask of every 7th row and 11th column of the sensor, cropped to `roi`."""
    rows, columns = np.ogrid[roi.slices]
    return (rows % 7 == 0) | (columns % 11 == 0)


def fetch_frame(camera: Camera) -> Frame:
    frame = camera.fetch(3)
    assert frame, "no frame arrived"
    return frame


def capture_frame(camera: Camera) -> Frame:
    camera.trigger()
    return fetch_frame(camera)


@pytest.fixture(params=["centre", "one pixel", "far corner", "strip"])
def requested_roi(request: pytest.FixtureRequest, any_camera: CameraUnderTest) -> Roi:
    rows, columns = any_camera.device.shape
    return {
        "centre": Roi.around((rows // 2, columns // 2), min(rows, columns) * 2 // 3 + 2),
        "one pixel": Roi(5, 7, 1, 1),
        "far corner": Roi(rows - 3, columns - 5, 3, 5),
        "strip": Roi(0, 0, 4, 92),
    }[request.param]


def test_frame_has_requested_shape(any_camera: CameraUnderTest, requested_roi: Roi) -> None:
    camera = any_camera.device
    camera.arm(requested_roi, "software")
    counts = capture_frame(camera).counts
    assert counts.shape == requested_roi[2:] and counts.dtype == np.uint16
    assert counts.max() <= camera.full_scale


def test_frame_has_requested_position(any_camera: CameraUnderTest, requested_roi: Roi) -> None:
    any_camera.skip_unless_observable("the frame's position on the sensor")
    import torch  # Only the fakes need it.

    camera, scene = any_camera.device, any_camera.observe.scene
    scene.compute_signal = lambda roi, *_: torch.from_numpy(create_grid_marks(roi)) * 1000.0
    camera.arm(requested_roi, "software")
    marks = capture_frame(camera).counts > camera.full_scale / 8
    assert np.array_equal(marks, create_grid_marks(requested_roi))


def test_camera_rejects_roi_off_sensor(any_camera: CameraUnderTest) -> None:
    with pytest.raises(DeviceError, match="does not lie on"):
        any_camera.device.arm(Roi.around((10, 10), 128), "software")


def test_trigger_yields_one_caller_owned_frame(any_camera: CameraUnderTest) -> None:
    camera = any_camera.device
    camera.arm(ROI, "software")
    assert camera.fetch(0.2) is None
    first = capture_frame(camera)
    expected = first.counts.copy()
    assert [first.number, capture_frame(camera).number, capture_frame(camera).number] == [1, 2, 3]
    assert camera.fetch(0.2) is None
    assert np.array_equal(first.counts, expected)


def test_frame_arrives_after_exposure_ends(any_camera: CameraUnderTest) -> None:
    camera = any_camera.device
    camera.arm(ROI, "software")
    camera.set_exposure(1.0)
    camera.trigger()
    assert camera.fetch(0.1) is None
    assert fetch_frame(camera).number == 1


def test_arm_discards_earlier_frames(any_camera: CameraUnderTest) -> None:
    camera = any_camera.device
    camera.arm(ROI, "software")
    capture_frame(camera)
    camera.trigger()
    camera.arm(ROI, "software")
    assert camera.fetch(0.2) is None
    assert capture_frame(camera).number == 1


def test_frame_keeps_exposure_of_its_trigger(any_camera: CameraUnderTest) -> None:
    camera = any_camera.device
    camera.arm(ROI, "software")
    short = camera.set_exposure(0.001)
    camera.trigger()
    long = camera.set_exposure(0.004)
    assert (short, long) == pytest.approx((0.001, 0.004), abs=5e-5)
    assert [fetch_frame(camera).exposure_s, capture_frame(camera).exposure_s] == [short, long]


def test_exposure_is_clamped_to_range(any_camera: CameraUnderTest) -> None:
    camera = any_camera.device
    limits = camera.set_exposure(0), camera.set_exposure(1e6)
    assert limits == pytest.approx(camera.exposure_range_s, rel=0.01)


def test_stream_needs_no_trigger(any_camera: CameraUnderTest) -> None:
    camera = any_camera.device
    camera.arm(ROI, "stream")
    numbers = [fetch_frame(camera).number for _ in range(4)]
    assert numbers == sorted(set(numbers))


@pytest.mark.parametrize("mode", [None, "stream", "hardware"])
def test_trigger_requires_software_mode(any_camera: CameraUnderTest, mode: Any) -> None:
    if mode:
        any_camera.device.arm(ROI, mode)
    with pytest.raises(DeviceError):
        any_camera.device.trigger()


def test_frame_integrates_scene_during_exposure(any_camera: CameraUnderTest) -> None:
    camera, clock = any_camera.device, any_camera.clock
    any_camera.skip_unless_observable("the time of the exposure")
    camera.arm(Roi.around(any_camera.observe.camera_settings.axis_px, 128), "software")
    blocked_from = clock.now() + 0.5
    any_camera.observe.scene.power = lambda time_s: float(time_s < blocked_from)
    camera.trigger()
    sleep_for(clock, 1)
    assert fetch_frame(camera).counts.max() > camera.full_scale / 4
    black_level = getattr(camera, "black_level", 2)
    assert capture_frame(camera).counts.mean() == pytest.approx(black_level, abs=0.1)


def test_camera_close_is_idempotent(any_camera: CameraUnderTest) -> None:
    any_camera.device.arm(ROI, "software")
    any_camera.device.close()
    any_camera.device.close()
    with pytest.raises(DeviceError):
        any_camera.device.trigger()
