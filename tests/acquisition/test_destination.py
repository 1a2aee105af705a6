"""`acquire` never loses a file, whatever happens to its output."""

import gzip
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from labapp import Dataset, LabError, Profile, Run
from labapp.storage import notes
from labapp.storage.dataset_writer import DatasetWriter
from tests.acquisition.benches import PLAN, call_after_frame, call_on_frames
from tests.acquisition.dataset_checks import find_wrong_frames, read_array

ACQUIRE = "acquire", "--simulate", "--frame-px", 128
CALIBRATION = Path(__file__).parents[1] / "formats" / "calibration-1.h5"


@pytest.fixture
def image_directory(tmp_path):
    (directory := tmp_path / "images").mkdir()
    for number, grey in enumerate(np.random.default_rng(0).integers(0, 255, (3, 4, 4), np.uint8)):
        Image.fromarray(grey).save(directory / f"{number}.png")
    return directory


@pytest.fixture
def call_mid_run(monkeypatch):
    """Registers an action to be called once, when frame 1 is stored."""
    add_frame, actions = DatasetWriter.add_frame, []

    def add_and_call(writer, index, row):
        add_frame(writer, index, row)
        if index == 1 and actions:
            actions.pop()()

    monkeypatch.setattr(DatasetWriter, "add_frame", add_and_call)
    return actions.append


def write_old_files():
    Path("run.h5").write_text("old dataset")
    Path("run.h5.report.html").write_text("old report")
    notes.add_note("run.h5", "old note")


def test_interrupted_overwrite_keeps_old_dataset(labapp, call_mid_run):
    write_old_files()
    call_mid_run(lambda: signal.raise_signal(signal.SIGINT))
    result = labapp(*ACQUIRE, "--count", 4, "--out", "run.h5", "--overwrite")
    assert result.status == 1 and "run.h5 was not replaced" in result.err
    assert "--resume run-new.h5" in result.err
    assert labapp("acquire", "--resume", "run-new.h5").status == 0
    assert Path("run.h5").read_text() == "old dataset"
    assert Path("run.h5.report.html").read_text() == "old report"
    assert "old note" not in Path("run-new.h5.report.html").read_text("utf-8")
    assert [text for _, text in notes.read_notes("run.h5")] == ["old note"]


def test_completed_overwrite_separates_old_notes(labapp, call_mid_run):
    write_old_files()
    Path("run-new.h5").write_text("unrelated")
    call_mid_run(lambda: notes.add_note("run-new-2.h5", "new note"))
    result = labapp(*ACQUIRE, "--count", 3, "--out", "run.h5", "--overwrite", "--json")
    assert result.summary["path"] == "run.h5" and read_array("run.h5", "confirmed").all()
    report = Path("run.h5.report.html").read_text("utf-8")
    assert "new note" in report and "old note" not in report
    assert "old note" in Path("run.h5-replaced.notes.txt").read_text()
    assert Path("run-new.h5").read_text() == "unrelated" and not list(Path().glob("run-new-2*"))


@pytest.mark.parametrize(
    ("option", "value", "out"),
    [
        ("--calibration", "c.h5", "c.h5"),
        ("--profile", "p.toml", "p.toml"),
        ("--images", "images/1.png", "images/1.png"),
        ("--images", "images", "images/1.png"),
        ("--images", "fashion-mnist:test:images", "images/t10k-images-idx3-ubyte.gz"),
    ],
)
def test_overwrite_rejects_inputs(labapp, image_directory, option, value, out):
    shutil.copy(CALIBRATION, "c.h5")
    Path("p.toml").write_text(Profile().to_toml())
    idx = np.array([2051, 1, 28, 28], ">u4").tobytes() + bytes(28 * 28)
    Path("images/t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx))
    before = Path(out).read_bytes()
    result = labapp(*ACQUIRE, "--count", 1, option, value, "--out", out, "--overwrite")
    assert result.status == 2 and "also the input" in result.err
    assert Path(out).read_bytes() == before


@pytest.mark.parametrize("overwrite", [False, True])
def test_file_appearing_at_output_survives(bench, path, overwrite):
    run = Run(bench, PLAN.updated(count=2), path, overwrite)
    with pytest.raises(LabError, match=r"not replaced.*kept as .*dataset-1\.h5"):
        run.execute(
            lambda one: one.preview and one.preview.index is None and path.write_text("existing")
        )
    assert path.read_text() == "existing" and read_array(run.path, "confirmed").all()


def attempt_file_operation(operation):
    """Windows protects an open file; elsewhere the operation succeeds."""
    if sys.platform == "win32":
        with pytest.raises(PermissionError):
            operation()
    else:
        operation()


def test_deleted_dataset_stops_run(bench, path):
    run, indices = Run(bench, PLAN.updated(count=40), path), []

    def on_frame(index):
        indices.append(index)
        if index == 1:
            attempt_file_operation(path.unlink)

    if sys.platform == "win32":
        assert run.execute(call_on_frames(on_frame)).complete
        return
    with pytest.raises(LabError, match="was deleted") as raised:
        run.execute(call_on_frames(on_frame))
    assert len(indices) < 25 and "safe" not in str(raised.value) and not run.begun


@pytest.mark.parametrize("new_name", ["renamed.h5", "other/renamed.h5"])
def test_renamed_dataset_is_finished_under_new_name(labapp, call_mid_run, new_name):
    Path("other").mkdir()
    call_mid_run(lambda: attempt_file_operation(lambda: Path("run.h5").rename(new_name)))
    result = labapp(*ACQUIRE, "--count", 4, "--out", "run.h5", "--json")
    path = Path(result.summary["path"])
    assert (
        result.status == 0 and read_array(path, "confirmed").all() and not find_wrong_frames(path)
    )
    if sys.platform != "win32":
        assert path.samefile(new_name) and f"frames are safe in {path}" in result.err


def test_like_rejects_changed_images(labapp, image_directory):
    assert labapp(*ACQUIRE, "--images", "images", "--out", "first.h5").status == 0
    shutil.copy("images/0.png", "images/1.png")
    result = labapp("acquire", "--like", "first.h5", "--out", "again.h5")
    assert result.status == 2 and "images has changed" in result.err
    assert not Path("again.h5").exists()


def test_resume_hint_preserves_file_name(bench, tmp_path):
    name = "run $HOME `echo y` {a} it's" + ("é" if sys.platform == "win32" else "\udce9") + ".h5"
    run = Run(bench, PLAN, tmp_path / name)
    run.execute(call_after_frame(0, run.cancel))
    argument = run.format_resume_hint().partition("labapp acquire --resume ")[2]
    if sys.platform == "win32":  # quoted for cmd.exe, or for PowerShell
        assert argument in (f'"{run.path}"', "'{}'".format(str(run.path).replace("'", "''")))
    else:
        printed = subprocess.run(["sh", "-c", f"printf %s {argument}"], capture_output=True).stdout
        assert printed == os.fsencode(run.path)


def test_undecodable_image_names_are_recorded_and_resumed(bench, path, image_directory):
    letter, recorded = ("é", "é") if sys.platform == "win32" else ("\udce9", "\\xe9")
    directory = image_directory.rename(image_directory.with_name(f"caf{letter}"))
    (directory / "0.png").rename(directory / f"0{letter}.png")
    run = Run(bench, PLAN.updated(images=str(directory), count=None), path)
    run.execute(call_after_frame(0, run.cancel))
    with Dataset(path) as dataset:
        assert (
            dataset.header.plan.images == dataset.get_summary()["plan"]["images"] == str(directory)
        )
        assert dataset["record/source"][0].decode() == f"0{recorded}.png"
    assert Run.resuming(bench, path).execute().complete
