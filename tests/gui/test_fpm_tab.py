import numpy as np
import pytest
import torch
from PyQt6.QtCore import Qt
from PyQt6.QtTest import QTest
from PyQt6.QtWidgets import QGraphicsView
from pyqtgraph import Point

from drivers.errors import DeviceMissingError
from labapp import Dataset, Profile, adjust_result
from labapp.storage.results import read_first_object
from tests.reconstruction.microscope_results import write_microscope_result


def test_fpm_tab_acquires_without_slm(open_window, monkeypatch, path):
    def open_missing_slm(*_):
        raise DeviceMissingError("The SLM's SDK is not installed.")

    monkeypatch.setattr("drivers.backends.open_slm", open_missing_slm)
    user = open_window(
        simulated=frozenset({"camera", "leds"}), profile=Profile(leds={"grid": (3, 3)})
    )
    tab = user.select_tab("fpm")
    tab.acquisition.completed.disconnect()
    user.enter_text(tab.form.roi_size, 128)
    user.enter_text(tab.form.output_field, path)
    user.wait_for_text(tab.acquisition.estimate_label, "9 frames")
    user.click_button(tab.acquisition.start_button)
    user.wait_for_text(tab.acquisition.status_label, "9 of 9 simulated frames")
    assert "slm" in user.window.controller.missing


def drag_outline(views, rows_px, columns_px):
    """Drag the ROI's outline with the mouse, by this many camera pixels."""
    canvas, start = views.bright_field.findChild(QGraphicsView), views.outline.pos() + Point(40, 40)

    def get_position(fraction):
        point = start + fraction * Point(columns_px, rows_px)
        return canvas.mapFromScene(views.bright_field.view_box.mapViewToScene(point))

    QTest.mouseMove(canvas.viewport(), get_position(0))
    QTest.mousePress(canvas.viewport(), Qt.MouseButton.LeftButton, pos=get_position(0))
    for fraction in 0.5, 1:
        QTest.qWait(20)  # pyqtgraph limits the rate of mouse moves
        QTest.mouseMove(canvas.viewport(), get_position(fraction))
    QTest.mouseRelease(canvas.viewport(), Qt.MouseButton.LeftButton, pos=get_position(1))


def test_fpm_tab_acquires_region_chosen_on_live_view(open_window, path):
    user = open_window(profile=Profile(camera={"shape_px": (256, 320)}))
    tab = user.select_tab("fpm")
    user.enter_text(tab.form.roi_size, 128)
    user.click_button(tab.live_button)
    user.wait_for_text(tab.live_views.focus_label, "Defocus +")
    assert tab.live_views.phase.image_item.image.shape == (256, 256)
    drag_outline(tab.live_views, -40, 500)
    row, column = tab.form.get_plan().frame_offset_px
    assert row == pytest.approx(-40, abs=3) and column == 160 - 64
    user.click_button(tab.live_button)
    user.select_option(tab.form.mode, "dpc")
    user.select_option(tab.denoiser.box, "tv")
    user.enter_text(tab.form.output_field, path)
    user.click_button(tab.acquisition.start_button)
    user.wait_for_text(tab.result.fit_label, "Relative residual")
    with Dataset(path) as dataset:
        assert dataset.header.plan.frame_offset_px == (row, column)


def test_fpm_form_orders_ticked_colours(user):
    tab = user.select_tab("fpm")
    for colour in "blue", "red":
        user.click_button(tab.form.colours[colour])
    assert tab.form.get_plan().colours == ("red", "blue")
    user.wait_for_text(tab.acquisition.estimate_label, "450 frames")


def test_refocus_slider_shows_and_saves_what_api_gives(user, tmp_path):
    field = torch.randn(48, 48, dtype=torch.complex64, generator=torch.Generator().manual_seed(0))
    views, path = user.select_tab("fpm").result, write_microscope_result(tmp_path / "r.h5", field)
    views.open_file(path)
    user.wait_for_text(views.fit_label, "residual")
    user.click_button(views.flatten)
    for _ in range(3):
        QTest.keyClick(views.slider, Qt.Key.Key_PageUp)
    assert views.distance.value() == 18
    adjust_result(path, tmp_path / "api.h5", refocus_um=18, flatten_phase=True)
    expected = read_first_object(tmp_path / "api.h5")["phase"]
    user.wait_until(lambda: np.allclose(views.phase.image_item.image, expected))
    user.click_button(views.save_button)
    user.wait_for_text(views.fit_label, "adjusted result is in")
    assert np.allclose(read_first_object(next(tmp_path.glob("r-adjusted*")))["phase"], expected)
