import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from labapp import Bench, Dataset, Plan, Run
from labapp.storage import layout, notes, results
from tests.gui.user import read_psnr_db


@pytest.fixture(scope="module")
def shared_dataset(tmp_path_factory):
    path = tmp_path_factory.mktemp("acquired") / "dataset.h5"
    with Bench(simulate=True, calibration="none") as bench:
        Run(bench, Plan(count=4), path).execute()
    return path


@pytest.fixture
def dataset(shared_dataset, path):
    return shutil.copy(shared_dataset, path)


def test_dropped_file_shows_metadata_and_frames(user, dataset):
    with h5py.File(dataset, "r+") as file:
        file["record/flags"][2] = layout.FrameFlag.RETAKEN
    user.drop_file(dataset)
    tab = user.window.datasets
    assert user.wait_for_text(tab.name_label, "dataset.h5").endswith("(simulated)")
    assert "state: complete" in tab.metadata.toPlainText()
    assert tab.scrubber.curves[0].yData == pytest.approx([0], abs=2)
    user.click_button(tab.scrubber.next_flagged_button)
    assert "retaken" in user.wait_for_text(tab.scrubber.caption, "Frame 2")
    user.enter_text(tab.scrubber.index_field, 3)
    with Dataset(dataset) as file:
        user.wait_until(
            lambda: np.array_equal(tab.views.truth.image_item.image, file["object_phase"][3])
        )
        assert np.array_equal(
            tab.views.camera.image_item.image, tab.views.camera.convert_to_levels(file["frames"][3])
        )
        assert np.array_equal(tab.views.pattern.image_item.image, file["patterns"][3])
    assert read_psnr_db(user, tab.views) > 20


def test_growing_dataset_reloads_and_accepts_notes(user, gate, path):
    user.start_run(6, path)
    tab = user.select_tab("datasets")
    user.wait_until(lambda: gate.reached.is_set() and "being written" in tab.metadata.toPlainText())
    user.enter_text(tab.scrubber.index_field, 5)
    user.wait_for_text(tab.scrubber.caption, "Frame 5 has not been acquired")
    assert tab.views.reconstruction.image_item.image is None
    user.enter_text(tab.note_edit, "<b>door</b> opened")
    user.wait_until(lambda: "<b>door</b> opened" in tab.notes.toPlainText())
    gate.released.set()
    user.wait_until(lambda: "state: complete" in tab.metadata.toPlainText())
    user.wait_for_text(tab.scrubber.caption, "Frame 5: ")
    assert [text for _, text in notes.read_notes(path)] == ["<b>door</b> opened"]


def test_dataset_is_reconstructed_reported_and_exported(user, dataset, opened_files):
    user.drop_file(dataset)
    tab = user.window.datasets
    user.click_button(tab.report_button)
    user.wait_until(lambda: opened_files)
    assert "labapp acquire" in Path(opened_files[0]).read_text()

    user.click_button(tab.job.start_button)
    user.wait_for_text(tab.job.status_label, "mean PSNR")
    user.click_button(tab.result_button)
    user.wait_for_text(tab.scrubber.caption, "Object 0")
    assert "is a reconstruction" in tab.job.start_button.toolTip()
    user.select_option(tab.export_kind, "npz")
    user.click_button(tab.export_button)
    user.wait_for_text(tab.job.status_label, "Exported")
    [exported] = dataset.parent.glob("*.npz")
    with np.load(exported) as arrays:
        assert arrays["phase"].shape == (4, 128, 128)
        assert np.array_equal(arrays["phase"][0], tab.views.reconstruction.image_item.image)


def test_large_dataset_opens_without_reading_frames(user, shared_dataset, path, monkeypatch):
    with Dataset(shared_dataset) as short:
        header = short.header
    row = {"frames": np.zeros((4, 4), np.uint16)}
    layout.create_dataset(path, header, 60_000, row, {})
    read, sizes = h5py.Dataset.__getitem__, []

    def record_read_size(array, *selection, **options):
        sizes.append(np.size(values := read(array, *selection, **options)))
        return values

    monkeypatch.setattr(h5py.Dataset, "__getitem__", record_read_size)
    user.drop_file(path)
    user.wait_for_text(user.window.datasets.scrubber.caption, "Frame 0")
    assert user.window.datasets.scrubber.slider.maximum() == 59_999
    assert max(sizes) == 60_000


def test_truncated_and_foreign_files_are_rejected(user, shared_dataset, tmp_path):
    (tmp_path / "cut.h5").write_bytes(shared_dataset.read_bytes()[:100_000])
    (tmp_path / "text.h5").write_text("hello" * 100)
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["x"] = [1]
    causes = {"cut": "is cut short", "text": "of another format", "other": "holds no frames"}
    for name, cause in causes.items():
        user.drop_file(tmp_path / f"{name}.h5")
        assert cause in user.wait_for_error()
        user.window.error_banner.hide()
    assert "No file is open" in user.window.datasets.job.start_button.toolTip()


def acquire_dataset(path, full_scale=4095, count=2):
    with Bench(simulate=True, calibration="none") as bench:
        bench.simulation.camera.full_scale = full_scale
        Run(bench, Plan(count=count, frame_px=128), path).execute()
    return path


def test_reconstruct_all_with_lpr_equals_command(user, path, labapp):
    user.drop_file(acquire_dataset(path, count=1))
    tab = user.window.datasets
    user.wait_for_text(tab.scrubber.caption, "Frame 0")
    user.select_option(tab.views.method, "lpr")
    user.click_button(tab.job.start_button)
    text = user.wait_for_text(tab.job.status_label, "Reconstructed on")
    summary = labapp("reconstruct", path, "--method", "lpr", "--out", "cli.h5", "--json").summary
    assert summary["runtime"] in text
    [saved] = path.parent.glob("dataset-result*.h5")
    phases = [results.read_first_object(file)["phase"] for file in (saved, Path("cli.h5"))]
    np.testing.assert_allclose(*phases, atol=1e-4)


def test_open_result_belongs_to_open_file(user, path):
    user.drop_file(acquire_dataset(path))
    tab = user.window.datasets
    user.click_button(tab.job.start_button)
    user.wait_until(tab.result_button.isEnabled)
    user.drop_file(shutil.copy(path, path.with_name("other.h5")))
    user.wait_for_text(tab.name_label, "other.h5")
    assert not tab.result_button.isEnabled()


def test_datasets_tab_marks_damaged_and_unconfirmed_frames(user, path):
    with h5py.File(acquire_dataset(path), "r+") as file:
        file["confirmed"][0] = False
        file["frames"][1, 0, 0] += 1
    user.drop_file(path)
    tab = user.window.datasets
    assert "UNCONFIRMED" in user.wait_for_text(tab.scrubber.caption, "Frame 0")
    assert "frames unconfirmed: 1" in tab.metadata.toPlainText()
    user.enter_text(tab.scrubber.index_field, 1)
    assert "DAMAGED" in user.wait_for_text(tab.scrubber.caption, "Frame 1")
    assert tab.views.reconstruction.image_item.image is None


def test_zeroed_sector_gives_one_message(user, path):
    content, errors = bytearray(acquire_dataset(path).read_bytes()), []
    heap = content.index(b"GCOL") + 16
    content[heap : heap + 512] = bytes(512)
    path.with_name("&amp;damaged.h5").write_bytes(content)
    user.window.controller.failed.connect(errors.append)
    user.drop_file(path.with_name("&amp;damaged.h5"))
    assert "&amp;damaged.h5 is damaged" in user.wait_for_error()
    user.drop_file(path)
    user.wait_for_text(user.window.datasets.scrubber.caption, "Frame 0")
    assert len(errors) == 1
