import numpy as np
import pytest
import tifffile

from drivers.camera import Frame
from drivers.leds import LedSettings
from labapp import Profile
from labapp.alignment.patterns import select_leds
from labapp.alignment.spot import Spot
from labapp.profile import get_default_profile_path
from tests.gui.user import read_psnr_db


def wait_for_frame(user, **settings):
    """Return the first well-exposed frame with these `settings`."""

    def is_ready():
        frames.append(latest := user.window.align.latest_frame)
        return (
            latest
            and all(getattr(latest.settings, name) == value for name, value in settings.items())
            and (
                latest.settings.exposure_ms
                or 1500 < latest.spot.peak_counts < 4000
                or latest.frame.exposure_s < 35e-6
            )
        )

    frames = []
    user.wait_until(is_ready)
    return frames[-1]


def get_offset_px(latest):
    return np.subtract(latest.spot.centroid_px, latest.axis_px)


def test_spot_measurement_ignores_hot_pixel():
    y, x = np.indices((200, 300))
    signal = 3000 * np.exp(-((y - 80.3) ** 2) / (2 * 4**2) - (x - 190.6) ** 2 / (2 * 9**2))
    counts = (signal + 10).round().astype(np.uint16)
    counts[80, 20] = 4095
    spot = Spot.from_frame(Frame(counts, 1, 0.002, None), 10)
    assert spot.centroid_px == pytest.approx((80.3, 190.6), abs=0.1)
    assert spot.width_px == pytest.approx((2.355 * 4, 2.355 * 9), rel=0.03)
    assert spot.counts_per_ms == pytest.approx(signal.sum() / 2, rel=0.02)
    assert not Spot.from_frame(Frame(np.full_like(counts, 10), 1, 0.002, None), 10).is_detected


def test_select_leds_returns_single_ring_and_half():
    positions = LedSettings(grid=(3, 3)).grid_positions_mm()
    assert select_leds("led", 0, positions) == (4,)
    assert select_leds("ring", 1, positions) == (0, 1, 2, 3, 5, 6, 7, 8)
    halves = [select_leds("half", number, positions) for number in range(4)]
    assert halves == [(0, 1, 2), (2, 5, 8), (6, 7, 8), (0, 3, 6)]


def test_shortcuts_select_patterns(open_window):
    user = open_window(profile=Profile(leds={"grid": (3, 3)}))  # Each active LED is rendered.
    tab = user.select_tab("align")
    user.press_keys("F")
    focus = wait_for_frame(user, pattern="flat")
    assert get_offset_px(focus) == pytest.approx((0, 0), abs=0.3)
    tab.beam.camera.view_box.setRange(xRange=(370, 390), yRange=(370, 390))
    zoom = tab.beam.camera.view_box.viewRect().center()

    user.press_keys("G")
    assert abs(get_offset_px(wait_for_frame(user, pattern="grating"))) == pytest.approx(
        (0, 762 / 16), abs=0.5
    )
    user.press_keys("L")
    assert min(wait_for_frame(user, pattern="lens").spot.width_px) > 3 * max(focus.spot.width_px)
    user.press_keys("K")
    counts = wait_for_frame(user, pattern="checkerboard").frame.counts
    brightest = np.unravel_index(counts.argmax(), counts.shape)
    assert abs(np.subtract(brightest, 381)) == pytest.approx((762 / 16, 762 / 16), abs=2)
    user.press_keys("C")
    assert get_offset_px(wait_for_frame(user, pattern="cross")) == pytest.approx((0, 0), abs=2)
    user.press_keys("A")
    assert min(abs(get_offset_px(wait_for_frame(user, pattern="letter")))) > 10
    user.enter_text(tab.exposure, 2)
    user.press_keys("PgUp", "H")
    assert wait_for_frame(user, pattern="half", number=1).measurement is None

    assert (tab.beam.camera.view_box.viewRect().center() - zoom).manhattanLength() < 0.1
    assert len(tab.beam.history.yData) >= 7
    assert tab.beam.histogram.yData.sum() == pytest.approx(762**2, abs=100)


def test_offset_moves_pattern_and_saves_to_profile(user):
    tab = user.select_tab("align")
    user.press_keys("L", "Shift+Right", "Right", "Up")
    y, x = get_offset_px(wait_for_frame(user, pattern="lens", aperture_offset_px=(-1, 11)))
    assert abs(x) > 1.5 > abs(y)
    user.click_button(tab.save_button)
    user.click_button(user.window.editor.save_button)
    assert Profile.read(get_default_profile_path()).slm.stop_centre_px == (539, 971)
    assert [field.value() for field in tab.offsets] == [0, 0]


def test_live_view_reconstructs_and_saves_only_snapshot(user, private_home):
    tab = user.select_tab("align")
    user.enter_text(tab.exposure, 2)
    user.click_button(tab.reconstruct)
    user.press_keys("I")
    assert read_psnr_db(user, tab.results) > 20
    user.click_button(tab.full_sensor)
    assert wait_for_frame(user, whole_sensor=True).frame.counts.shape == (1200, 1920)
    user.press_keys("Space")
    user.wait_until_idle()
    user.press_keys("S")
    user.wait_for_text(tab.status_label, "Saved")
    [snapshot] = (private_home / "documents").rglob("*.*")
    with tifffile.TiffFile(snapshot) as file:
        assert file.asarray().shape == (1200, 1920)
        assert file.shaped_metadata[0].items() >= {"simulated": True, "exposure_s": 0.002}.items()


def test_leaving_tab_releases_bench(user):
    user.click_button(user.select_tab("align").start_button)
    assert "being aligned" in user.window.acquire.job.start_button.toolTip()
    tab = user.select_tab("acquire")
    user.wait_until(tab.job.start_button.isEnabled)


@pytest.mark.parametrize("full_scale", [255, 65535])
def test_align_tab_follows_camera_bit_depth(open_window, monkeypatch, full_scale):
    monkeypatch.setattr("drivers.simulated.camera.SimulatedCamera.full_scale", full_scale)
    user = open_window()
    tab = user.select_tab("align")
    user.click_button(tab.start_button)
    user.wait_until(
        lambda: tab.latest_frame and 0.3 < tab.latest_frame.spot.peak_counts / full_scale < 0.99
    )
    assert tab.latest_frame.spot.is_detected and tab.beam.histogram.xData[-1] == full_scale + 1
    user.enter_text(tab.exposure, 100)
    user.wait_until(lambda: tab.latest_frame.frame.exposure_s == 0.1)
    saturated_count = np.count_nonzero(tab.latest_frame.frame.counts >= full_scale - 2)
    assert saturated_count and f" {saturated_count} px saturated" in tab.beam.camera.caption.text()
