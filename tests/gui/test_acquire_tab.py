import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from drivers import backends
from drivers.errors import DeviceError, DeviceMissingError
from drivers.simulated.camera import SimulatedCamera
from labapp import Dataset, Profile
from labapp.reconstruction import live
from tests.gui.user import read_psnr_db


def count_done_frames(path):
    with Dataset(path) as dataset:
        assert not dataset.verify_checksums()
        return int(dataset.done.sum())


def test_run_is_estimated_shown_live_and_reported(user, path):
    tab = user.window.acquire
    user.wait_for_text(tab.job.estimate_label, "Simulated: 500 frames")
    user.acquire_dataset(4, path)
    views = tab.views
    user.wait_for_text(views.pattern.caption, "frame 3")
    with Dataset(path) as dataset:
        user.wait_until(
            lambda: np.array_equal(views.truth.image_item.image, dataset["object_phase"][3])
        )
        assert np.array_equal(views.pattern.image_item.image, dataset["patterns"][3])
        assert np.array_equal(
            views.camera.image_item.image, views.camera.convert_to_levels(dataset["frames"][3])
        )
        assert views.camera.convert_to_levels(np.array([0, 63, 4092, 4093])).tolist() == [
            0,
            127,
            254,
            255,
        ]
    assert read_psnr_db(user, views) > 20
    assert "ms/frame" in views.runtime_label.text()
    assert views.fit_label.text() == "Good."
    outline = views.camera.crop_outline
    assert outline.mapRectToParent(outline.rect()).getRect() == (317, 317, 128, 128)
    assert "4 of 4 simulated frames" in tab.job.status_label.text()
    assert not tab.form.output_field.get_path().exists()
    user.wait_until(Path(f"{path}.report.html").exists)


def test_run_pauses_cancels_and_resumes(user, gate, path):
    job = user.start_run(8, path).job
    user.wait_until(gate.reached.is_set)
    assert "being acquired" in job.start_button.toolTip()
    user.click_button(job.pause_button)
    gate.released.set()
    user.wait_for_text(job.status_label, "Paused  ·  4 of 8")
    assert job.pause_button.text() == "Resume"

    gate.frame_index = 5
    gate.reached.clear()
    gate.released = threading.Event()
    user.press_keys("F6")
    user.wait_until(gate.reached.is_set)
    user.click_button(job.cancel_button)
    gate.released.set()
    user.wait_for_text(job.status_label, "6 of 8 simulated frames")
    assert count_done_frames(path) == 6

    user.click_button(job.resume_button)
    user.wait_for_text(job.status_label, "8 of 8 simulated frames")
    assert count_done_frames(path) == 8


def test_window_closed_mid_run_keeps_frames(user, gate, path, monkeypatch):
    job = user.start_run(8, path).job
    user.wait_until(gate.reached.is_set)
    cancel = job.run.cancel
    monkeypatch.setattr(job.run, "cancel", lambda: (cancel(), gate.released.set()))
    user.window.close()
    assert count_done_frames(path) == 4


def test_run_resumes_after_camera_reconnects(user, gate, path, monkeypatch):
    def raise_unplugged(*_):
        raise DeviceError("The camera was unplugged.")

    job = user.start_run(6, path).job
    user.wait_until(gate.reached.is_set)
    with monkeypatch.context() as patch:
        patch.setattr(SimulatedCamera, "fetch", raise_unplugged)
        gate.released.set()
        assert "unplugged" in user.wait_for_error()
        user.click_button(job.resume_button)
        assert "unplugged" in user.wait_for_error()
    assert 0 < count_done_frames(path) < 6
    user.click_button(job.resume_button)
    user.wait_for_text(job.status_label, "6 of 6 simulated frames")
    assert count_done_frames(path) == 6


def test_slow_reconstruction_skips_frames_without_blocking_run(user, path, monkeypatch):
    released, solved, solve = threading.Event(), [], live.solve_single

    def solve_slowly(*arguments, **keywords):
        solved.append(released.wait(100))
        return solve(*arguments, **keywords)

    monkeypatch.setattr(live, "solve_single", solve_slowly)
    try:
        views = user.acquire_dataset(6, path).views
    finally:
        released.set()
    with Dataset(path) as dataset:
        user.wait_until(
            lambda: np.array_equal(views.truth.image_item.image, dataset["object_phase"][5])
        )
    assert all(solved) and len(solved) <= 2


def test_devices_panel_offers_simulation_of_missing_device(open_window, monkeypatch):
    def raise_missing(*_):
        raise DeviceMissingError("Its SDK was not found.", "Install it.")

    monkeypatch.setattr(backends, "open_camera", raise_missing)
    user = open_window(simulated=frozenset({"slm"}))
    devices, job = user.window.acquire.devices, user.window.acquire.job
    states = [state.text() for state in devices.states.values()]
    assert states == ["simulated", "missing", "not in the profile"]
    assert devices.details["camera"].text() == "Its SDK was not found. Install it."
    user.wait_for_text(job.estimate_label, "SDK was not found")
    assert not job.start_button.isEnabled()

    user.click_button(devices.switches["camera"])
    user.wait_for_text(job.estimate_label, "Simulated:")
    assert devices.states["camera"].text() == "simulated"
    assert job.start_button.isEnabled()


def test_invalid_plan_disables_start_with_reason(user, path, tmp_path):
    form, job = user.window.acquire.form, user.window.acquire.job
    path.write_text("existing")
    for field, invalid, valid, expected_text in (
        (form.output_field, path, tmp_path / "new.h5", "exists already. Name another file."),
        (form.images, "<b>nowhere", "fashion-mnist:sample", "no images at '<b>nowhere'"),
        (form.grey_low, 250, 30, "must be below"),
        (form.count, 501, 5, "has 500"),
    ):
        user.enter_text(field, invalid)
        user.wait_for_text(job.estimate_label, expected_text)
        assert not job.start_button.isEnabled()
        assert "<b>" not in job.start_button.toolTip()
        user.enter_text(field, valid)
    assert path.read_text() == "existing"


def test_unreadable_image_stops_run_before_first_frame(user, path, tmp_path):
    Image.new("L", (8, 8), 90).save(tmp_path / "1.png")
    (tmp_path / "2.png").write_text("not an image")
    user.enter_text(user.window.acquire.form.images, tmp_path)
    job = user.start_run(2, path).job
    assert "2.png" in user.wait_for_error()
    user.wait_for_text(job.status_label, "Nothing was acquired")
    assert not path.exists()


def test_live_lpr_shows_convergence(user, path):
    views = user.acquire_dataset(1, path).views
    user.wait_for_text(views.runtime_label, "ms/frame")
    results, put = [], views.live.results.put
    views.live.results.put = lambda result: (results.append(result), put(result))
    user.select_option(views.method, "lpr")
    user.wait_until(
        lambda: results and (results[-1].method, results[-1].progress_text) == ("lpr", "")
    )
    results = [result for result in results if result.method == "lpr"]
    assert results[0].progress_text.startswith("iteration 1 of")
    assert results[-1].misfit < results[0].misfit
    user.wait_until(
        lambda: np.array_equal(views.reconstruction.image_item.image, results[-1].phase)
    )


def test_cdp_run_is_reconstructed_with_lpr(user, path):
    tab = user.window.acquire
    user.select_option(tab.form.mode, "cdp")
    user.enter_text(tab.form.masks, 4)
    user.acquire_dataset(1, path)
    assert count_done_frames(path) == 4
    assert tab.views.method.currentData() == "lpr"
    user.wait_for_text(tab.views.runtime_label, "ms/frame")
    assert read_psnr_db(user, tab.views) > 20


@pytest.fixture
def speckle(tmp_path):
    """An image far from the network's training distribution."""
    np.save(path := tmp_path / "speckle.npy", np.random.default_rng(0).random((1, 24, 24)).round())
    return path


def test_live_view_flags_high_residual(user, path, speckle):
    user.enter_text(user.window.acquire.form.images, speckle)
    user.select_option(user.window.acquire.views.method, "sisprnet")
    views = user.acquire_dataset(1, path).views
    assert "unrolled network" in user.wait_for_text(views.fit_label, "Wrong.")


def test_editing_plan_opens_no_images(user, monkeypatch):
    monkeypatch.setattr("labapp.acquisition.modes.slm.open_images", lambda _: 1 / 0)
    tab = user.window.acquire
    user.enter_text(tab.form.images, "fashion-mnist:train")
    user.enter_text(tab.form.count, 3)
    user.wait_for_text(tab.job.estimate_label, "3 frames")


def test_skipped_files_are_shown_as_warning(user, path, tmp_path):
    (directory := tmp_path / "images").mkdir()
    Image.new("L", (8, 8), 90).save(directory / "1.png")
    (directory / "2.heic").write_bytes(b"")
    user.enter_text(user.window.acquire.form.images, directory)
    user.acquire_dataset(1, path)
    banner = user.window.warning_banner
    assert user.wait_for_text(banner.label, "skipped 1").count("2.heic") == 1
    assert banner.isVisible() and not user.window.error_banner.isVisible()


def test_views_follow_object_size(open_window, path):
    user = open_window(profile=Profile(slm={"object_px": 64}))
    views = user.acquire_dataset(1, path).views
    user.wait_for_text(views.fit_label, "Good.")
    for view in (views.pattern, views.reconstruction, views.truth):
        assert view.image_item.image.shape == (64, 64)


def test_denoiser_file_reaches_live_view_and_saved_results(user, path, tmp_path):
    views = user.acquire_dataset(1, path).views
    user.select_option(views.method, "lpr")
    user.select_option(views.denoiser.box, "file")
    user.enter_text(views.denoiser.file, weights := tmp_path / "missing.safetensors")
    assert views.get_solver_options().denoiser == str(weights)
    user.wait_for_text(views.fit_label, str(weights))
