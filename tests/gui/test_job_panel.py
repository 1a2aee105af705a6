import threading

import pytest

from labapp.gui.job_panel import JobPanel
from labapp.gui.widgets import Button
from models.common.errors import InputError
from models.common.progress import Progress


@pytest.fixture
def panel(user):
    return JobPanel(user.window.controller, "steps", Button("Start", lambda: None))


def run_until_cancelled(on_progress):
    while True:
        on_progress(Progress("counting", 1, 2))
        threading.Event().wait(0.001)


def test_paused_job_can_be_cancelled(user, panel):
    panel.start_job(run_until_cancelled, pytest.fail, "Stopped.")
    assert not panel.start_button.isEnabled()
    user.wait_for_text(panel.status_label, "Counting  ·  1 of 2")
    panel.pause_button.click()
    assert panel.status_label.text().startswith("Paused") and panel.pause_button.text() == "Resume"
    panel.cancel_button.click()
    user.wait_for_text(panel.status_label, "Stopped.")
    assert panel.start_button.isEnabled() and not panel.cancel_button.isEnabled()


def test_new_job_supersedes_running_job(user, panel):
    panel.start_job(run_until_cancelled, pytest.fail, "Stopped.")
    panel.start_job(lambda _: "Done.", panel.show_outcome, "Failed.")
    user.wait_until(lambda: not panel.control)
    assert panel.status_label.text() == "Done."


def test_failed_job_shows_error_and_enables_start(user, panel):
    def raise_error(_):
        raise InputError("The input is invalid.")

    panel.start_job(raise_error, pytest.fail, "Failed.")
    assert user.wait_for_error() == "The input is invalid."
    assert panel.status_label.text() == "Failed." and panel.start_button.isEnabled()
