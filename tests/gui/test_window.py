from pathlib import Path

import pytest
import torch
from PyQt6.QtCore import QSize
from PyQt6.QtWidgets import QPushButton

from labapp import Bench, CalibrationRun, Profile
from labapp.gui import app
from labapp.gui.paths import get_log_path
from labapp.gui.saved_settings import save_setting
from labapp.gui.window import TAB_TITLES
from labapp.profile import get_default_profile_path

PROFILE_WITH_COMMENT = '# A comment.\nname = "left"\n'


@pytest.fixture
def profile_file():
    get_default_profile_path().parent.mkdir(parents=True, exist_ok=True)
    get_default_profile_path().write_text(PROFILE_WITH_COMMENT)
    return get_default_profile_path()


def test_editor_validates_edits_and_keeps_comments(open_window, profile_file):
    user = open_window(profile=Profile.read(profile_file))
    user.press_keys("Ctrl+P")
    editor = user.window.editor
    editor.text.setPlainText(editor.text.toPlainText() + "[optics]\nwavelenght_nm = 640\n")
    assert "did you mean 'wavelength_nm'" in editor.status_label.text()
    assert not editor.save_button.isEnabled()
    editor.text.setPlainText(editor.text.toPlainText().replace("ght", "gth"))
    user.click_button(editor.save_button)
    assert profile_file.read_text() == PROFILE_WITH_COMMENT + "[optics]\nwavelength_nm = 640\n"
    assert user.window.controller.options.profile.optics.wavelength_nm == 640
    assert list(profile_file.parent.glob("*.toml")) == [profile_file]


def test_window_follows_edited_optics(user):
    editor, form = user.window.editor, user.window.acquire.form
    editor.edit_profile()
    editor.text.setPlainText("camera.axis_px = [1180, 960]")
    assert "holds 40 pixels" in editor.status_label.text() and not editor.apply_button.isEnabled()
    editor.text.setPlainText("optics = {wavelength_nm = 532, fourier_focal_mm = 130}")
    user.click_button(editor.apply_button)
    assert form.defocus.value() == 237.9 and form.get_plan().defocus_focal_mm is None
    form.auto_defocus.setChecked(False)
    assert form.get_plan().defocus_focal_mm == 237.9


def test_editor_backs_up_other_profile(user, profile_file):
    user.press_keys("Ctrl+P")
    user.click_button(user.window.editor.save_button)
    [backup] = profile_file.parent.glob("profile-before*")
    assert backup.read_text() == PROFILE_WITH_COMMENT
    assert str(backup) in user.window.editor.status_label.text()
    assert Profile.read(profile_file) == Profile()


def test_window_restores_geometry_and_settings(open_window):
    user = open_window()
    form = user.window.acquire.form
    user.enter_text(form.count, 7)
    user.enter_text(form.images, "1, 2")
    user.select_option(form.mode, "cdp")
    plan = form.get_plan()
    user.press_keys("Ctrl+6")
    user.enter_text(user.window.train.steps, 40)
    user.window.resize(user.window.width(), 555)
    user.window.close()

    window = open_window().window
    assert window.acquire.form.get_plan() == plan
    assert window.acquire.views.method.currentData() == "lpr"
    assert window.train.isVisible() and window.train.steps.value() == 40
    assert window.height() == 555


def test_tabs_fit_small_screen_and_explain_disabled_buttons(user):
    for name in TAB_TITLES:
        user.select_tab(name)
    full_hd_at_200_percent = QSize(960, 500)
    minimum = user.window.minimumSizeHint()
    assert minimum.boundedTo(full_hd_at_200_percent) == minimum
    buttons = user.window.findChildren(QPushButton)
    disabled = [button for button in buttons if not button.isEnabled()]
    assert disabled and all(button.toolTip().startswith("<p>") for button in disabled)


def test_internal_error_is_shown_and_logged_with_traceback(user, path, monkeypatch, caplog):
    monkeypatch.setattr("labapp.Run.execute", lambda *_, **__: 1 / 0)
    user.start_run(1, path)
    assert str(get_log_path()) in user.wait_for_error()
    assert "Traceback" in caplog.text
    user.wait_until(user.window.acquire.job.start_button.isEnabled)


def test_reconnect_opens_bench_despite_stale_calibration(open_window, tmp_path):
    with Bench(simulate=True) as bench:
        CalibrationRun(bench, tmp_path / "c.h5", ["settling"]).execute()
    user = open_window(calibration=str(tmp_path / "c.h5"), profile=Profile(camera={"gain_db": 3}))
    assert "camera.gain_db changed" in user.wait_for_error()
    user.click_button(user.window.acquire.devices.reconnect_button)
    user.wait_until_idle()
    assert not user.window.controller.missing and user.window.controller.calibration is None
    assert "camera.gain_db changed" in user.window.acquire.devices.calibration_label.text()


def test_editor_saves_to_file_given_as_profile_option(labapp, open_window, monkeypatch):
    Path("left.toml").write_text('name = "<b>left[*]"\n')
    received = []
    monkeypatch.delenv("CI", raising=False)
    monkeypatch.setattr("labapp.diagnostics.qt_libraries.has_display", lambda: True)
    monkeypatch.setattr("labapp.diagnostics.qt_libraries.describe_missing_libraries", lambda: None)
    monkeypatch.setattr(app, "show_window", received.append)
    assert "--json" in labapp("--simulate", "--json").err and not received
    labapp("--simulate", "--profile", "left.toml")
    user = open_window(profile=received[0].profile, profile_file=received[0].profile_file)
    assert user.window.windowHandle().title() == "labapp: <b>left[*] (simulated)"
    user.press_keys("Ctrl+P")
    user.window.editor.text.appendPlainText("slm.settle_s = 0.2")
    user.click_button(user.window.editor.save_button)
    assert Profile.read("left.toml").slm.settle_s == 0.2 and not get_default_profile_path().exists()


def test_saved_settings_keep_their_keys(open_window):
    saved = {"acquire/weights": "From a file", "acquire/weights_file": "w.pt", "fpm/frame_px": 300}
    for key, value in (saved | {"train/start": "Nothing", "fpm/leds": "A central grid"}).items():
        save_setting(key, value)
    window = open_window().window
    assert window.acquire.views.live.options.weights == "w.pt"
    assert window.train.initial_weights.currentData() == ""
    plan = window.fpm.form.get_plan()
    assert (plan.frame_px, plan.illumination.layout) == (300, "grid")


def test_compute_device_is_offered_only_with_gpu(open_window, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert not open_window().window.compute_device.isVisible()
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    user = open_window(device="cuda:1")
    window = user.window
    assert window.compute_device.isVisible() and window.compute_device.currentData() == "cuda:1"
    assert window.acquire.views.live.options.device == "cuda:1"
    user.select_option(window.compute_device, "cpu")
    assert window.acquire.views.live.options.device == "cpu"
    assert window.datasets.views.get_solver_options("lpr").device == "cpu"
    assert window.train._create_job().device == "cpu"
