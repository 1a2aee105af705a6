"""Every job in sequence on a non-ideal bench, through the window alone."""

import pytest
import tifffile

from labapp import Dataset
from tests.gui.user import read_psnr_db


@pytest.mark.timeout(600)
def test_window_aligns_calibrates_acquires_trains_and_exports(open_window, tmp_path):
    user = open_window(flaws=2)
    acquire = user.window.acquire
    assert acquire.devices.calibration_label.text() == "Not calibrated."
    initial_estimate = user.wait_for_text(acquire.job.estimate_label, "500 frames")

    align = user.select_tab("align")
    user.press_keys("F")
    assert user.wait_for_text(align.beam.centroid, "px") != "+0.0, +0.0 px"
    user.press_keys("Space")

    calibrate = user.select_tab("calibrate")
    user.click_button(calibrate.job.start_button)
    user.wait_until_idle()
    assert "Calibrated" in calibrate.job.status_label.text()
    assert calibrate.chart.figure.axes
    user.wait_for_text(acquire.devices.calibration_label, "Calibrated on")
    user.wait_until(
        lambda: acquire.job.estimate_label.text().split(",")[-1] != initial_estimate.split(",")[-1]
    )

    user.acquire_dataset(4, path := tmp_path / "first.h5")
    with Dataset(path) as dataset:
        assert dataset.header.calibration and dataset.header.simulated

    datasets = user.select_tab("datasets")
    user.wait_for_text(datasets.name_label, "first.h5")
    plain_db = read_psnr_db(user, datasets.views)
    user.click_button(datasets.views.refine)
    user.wait_until(lambda: read_psnr_db(user, datasets.views) > max(plain_db, 28))
    user.enter_text(datasets.note_edit, "a note")

    train = user.select_tab("train")
    user.select_option(train.source, "calibrated")
    user.enter_text(train.images, "fashion-mnist:sample")
    user.enter_text(train.steps, 2)
    user.enter_text(train.output_field, weights := tmp_path / "own.safetensors")
    user.click_button(train.job.start_button)
    user.wait_for_text(train.job.status_label, "Saved in")
    assert len(train.curves[0].yData)

    user.click_button(train.use_button)
    assert acquire.isVisible() and acquire.views.live.options.weights == str(weights)
    user.acquire_dataset(2, path := tmp_path / "second.h5")
    with Dataset(path) as dataset:
        user.wait_until(
            lambda: (acquire.views.truth.image_item.image == dataset["object_phase"][1]).all()
        )
    assert read_psnr_db(user, acquire.views) > 18

    fpm = user.select_tab("fpm")
    user.select_option(fpm.form.leds, "grid")
    user.enter_text(fpm.form.led_size, 5)
    user.enter_text(fpm.form.roi_size, 128)
    user.wait_for_text(fpm.form.coverage_label, "25 LEDs")
    user.click_button(fpm.acquisition.start_button)
    user.wait_for_text(fpm.result.fit_label, "residual")
    assert fpm.result.amplitude.image_item.image.shape[0] > 128
    assert fpm.result.amplitude.scale_bar

    user.drop_file(tmp_path / "first.h5")
    user.wait_until(lambda: "a note" in datasets.notes.toPlainText())
    user.select_option(datasets.export_kind, "tiff")
    user.click_button(datasets.export_button)
    user.wait_for_text(datasets.job.status_label, "Exported")
    [stack] = tmp_path.glob("first*.tif")
    assert tifffile.imread(stack).shape == (4, 762, 762)
    assert not user.window.error_banner.isVisible()
