from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PyQt6.QtWidgets import QFileDialog

from labapp.storage import results
from models.solve import resolve_options
from tests.importers.samples import FRAMES, TABLE, simulate_pattern, write_hdf5, write_npz


@pytest.fixture
def baseline_solver(monkeypatch):
    """Alternating projection stands in for LPR, which is slower."""
    monkeypatch.setattr(
        "labapp.reconstruction.stacks.resolve_options",
        lambda options, geometry: resolve_options(options.updated(method="ap"), geometry),
    )


def open_stack(user, path):
    user.drop_file(path)
    tab = user.window.stacks
    user.wait_until(lambda: tab.path == path and tab.isVisible())
    return tab


def enter_values(user, tab, **values):
    for name, value in values.items():
        user.enter_text(tab.form.fields[name], value)


def reconstruct_stack(user, tab):
    user.click_button(tab.job.start_button)
    user.wait_until(lambda: tab.summary and tab.amplitude.caption.text() != "unfinished")
    return Path(tab.summary["file"])


def test_form_completes_series_and_equals_command(user, labapp, tmp_path, baseline_solver):
    for number, frame in enumerate(FRAMES, 1):
        tifffile.imwrite(tmp_path / f"img{number}.tif", frame)
    tab = open_stack(user, tmp_path / "img7.tif")
    assert "modality is unknown" in tab.message_label.text() and tab.slider.maximum() == 11
    user.select_option(tab.form.fields["modality"], "fpm")
    assert "\u201cNA\u201d" in user.wait_for_text(tab.message_label, "also give")
    assert not tab.job.start_button.isEnabled()
    enter_values(user, tab, wavelength_nm=500, na="0,1", pixel_um=2, led_grid="3x4", dark=1)
    user.wait_for_text(tab.message_label, "An LED grid needs")
    enter_values(user, tab, led_pitch_mm=4, led_distance_mm=80)
    saved = reconstruct_stack(user, tab)
    assert f"is {tab.summary['verdict']}" in tab.message_label.text()
    assert "defocus" in tab.details.toPlainText() and tab.amplitude.scale_bar
    grid = "--led-grid", "3x4", "--led-pitch-mm", 4, "--led-distance-mm", 80
    optics = "--wavelength-nm", 500, "--na", 0.1, "--pixel-um", 2, "--dark", 1
    labapp("reconstruct", "img7.tif", *grid, *optics, "--out", "cli.h5")
    expected = results.read_first_object(Path("cli.h5"))["amplitude"]
    assert_allclose(results.read_first_object(saved)["amplitude"], expected, rtol=1e-3, atol=1e-3)
    user.click_button(tab.result_button)
    user.wait_until(lambda: "modality: fpm" in user.window.datasets.metadata.toPlainText())


def test_form_lists_arrays_and_resets_for_next_stack(user, tmp_path):
    red = {"frames": FRAMES[::-1], "wavelength": 630}
    (tmp_path / "leds.csv").write_text(TABLE)
    tab = open_stack(user, write_hdf5(tmp_path, green={"frames": FRAMES}, red=red))
    assert "choose one with \u201cArray\u201d" in tab.message_label.text()
    user.select_option(tab.form.fields["dataset"], "red/frames")
    user.wait_until(lambda: tab.form.fields["wavelength_nm"].placeholderText() == "630")
    assert_array_equal(tab.frame.image_item.image, FRAMES[-1])
    enter_values(user, tab, na=7)
    user.wait_for_text(tab.message_label, "less than 1")
    open_stack(user, write_npz(tmp_path, frames=simulate_pattern()))
    assert "as CDI" in tab.message_label.text() and tab.job.start_button.isEnabled()
    assert not tab.form.fields["na"].text() and tab.form.fields["support"].isVisible()


def test_slider_selects_object_of_result(user, tmp_path, baseline_solver):
    patterns, support = [simulate_pattern(seed) for seed in range(2)], np.zeros((48, 48))
    support[:14, :14] = 1
    np.save(tmp_path / "support.npy", support)
    tab = open_stack(user, write_npz(tmp_path, frames=patterns))
    user.select_option(tab.form.fields["modality"], "cdi")
    user.wait_until(tab.form.fields["support"].isVisible)
    enter_values(user, tab, support=tmp_path / "support.npy")
    user.enter_text(tab.seed, 3)
    reconstruct_stack(user, tab)
    assert tab.summary["settings"]["seed"] == 3
    assert "worst of 2" in tab.message_label.text()
    tab.slider.setValue(1)
    user.wait_for_text(tab.amplitude.caption, "object 2")
    assert tab.amplitude.image_item.image.shape == (14, 14)


def test_menu_opens_file_and_directory(user, tmp_path, monkeypatch):
    path = write_npz(tmp_path, frames=FRAMES)
    tifffile.imwrite(tmp_path / "1.tif", FRAMES[0])
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(path), ""))
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(tmp_path))
    for keys, expected in (("Ctrl+O", path), ("Ctrl+Shift+O", tmp_path)):
        user.press_keys(keys)
        user.wait_until(lambda expected=expected: user.window.stacks.path == expected)


def test_published_stacks_open(user, outside_data):
    optics = {"na": 0.1, "pixel_um": 1}
    stacks = {
        "fpm-blood/bloodsmear_red.mat": (optics, 225),
        "fpm-ring-usaf/frames/225.000_7.TIF": (optics | {"wavelength_nm": 523}, 93),
        "cdi/planar_data.tif": ({}, 1),
    }
    for name, (values, frame_count) in stacks.items():
        tab = open_stack(user, outside_data / name)
        enter_values(user, tab, **values)
        user.wait_until(tab.job.start_button.isEnabled)
        assert len(tab.preview.frames) == frame_count
