"""Images, checkpoints, options and outputs of training."""

import errno
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from labapp import Bench, CalibrationRun, InputError, Plan, Run, TrainingJob, train
from models.sisprnet.weights import SHIPPED_WEIGHTS

RECIPE = {"steps": 2, "batch": 64}


class DirectoryCreator:
    """Unpickling it creates `path`."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def interrupt_after_first_stage(job):
    """Return the checkpoint of the first stage."""

    def interrupt_training(progress):
        if (progress.stage, progress.done) == ("sketch", progress.total):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(job, on_progress=interrupt_training)
    [checkpoint] = job.out.parent.glob("*.checkpoints-*/*.pt")
    return checkpoint


@pytest.fixture
def job(tmp_path, dataset):
    weights = shutil.copy(SHIPPED_WEIGHTS["fashion-mnist"], tmp_path / "start.safetensors")
    return TrainingJob(
        out=str(tmp_path / "w.safetensors"), dataset=str(dataset), weights=weights, recipe=RECIPE
    )


def test_training_image_size_does_not_depend_on_first_image(tmp_path):
    rows, columns = np.indices((64, 64))
    detailed = Image.fromarray(((rows // 16 + columns // 16) % 2 * 255).astype(np.uint8))
    scores = []
    for first_px in 2, 64:
        (directory := tmp_path / str(first_px)).mkdir()
        Image.fromarray(np.eye(first_px, dtype=np.uint8) * 255).save(directory / "0.png")
        detailed.save(directory / "1.png")  # the validation set
        plan, out = Plan(images=str(directory)), directory / "w.safetensors"
        job = TrainingJob(out=out, plan=plan, weights="general", recipe=RECIPE | {"steps": 1})
        scores.append(train(job).validation_psnr_before_db)
    assert scores[0] == pytest.approx(scores[1], abs=0.2)


def test_fine_tuning_takes_full_scale_from_dataset(tmp_path):
    scores = []
    for full_scale in 4095, 65535:
        with Bench(simulate=True, calibration="none") as bench:
            bench.simulation.camera.full_scale = full_scale
            path = tmp_path / f"{full_scale}.h5"
            Run(bench, Plan(count=2, frame_px=128, exposure_ms=2), path).execute()
        job = TrainingJob(out=path.with_suffix(".safetensors"), dataset=path, recipe=RECIPE)
        scores.append(train(job).validation_psnr_before_db)
    assert scores[0] == pytest.approx(scores[1], abs=0.3)


@pytest.mark.parametrize("changed", ["weights", "recipe"])
def test_training_restarts_with_cause_after_change(job, changed):
    interrupt_after_first_stage(job)
    if changed == "weights":
        shutil.copy(SHIPPED_WEIGHTS["general"], job.weights)
    else:
        job = TrainingJob(
            out=job.out, dataset=job.dataset, weights=job.weights, recipe=RECIPE | {"seed": 1}
        )
    stages = []
    trained = train(job, on_progress=lambda progress: stages.append(progress.stage))
    assert stages.count("sketch") == 2
    assert f"since the {changed} changed" in trained.restart_cause


def test_damaged_checkpoint_gives_remedy_and_runs_no_code(job, tmp_path):
    checkpoint = interrupt_after_first_stage(job)
    content = checkpoint.read_bytes()
    torch.save({"done": 1, "module": DirectoryCreator(tmp_path / "executed")}, checkpoint)
    zeroed = content[:1_000_000] + bytes(512) + content[1_000_512:]
    for damaged in checkpoint.read_bytes(), content[:100_000], zeroed:
        checkpoint.write_bytes(damaged)
        with pytest.raises(InputError, match=r"damaged.*Delete the directory"):
            train(job)
    assert not (tmp_path / "executed").exists()


def test_training_survives_failing_checkpoint_write(job, monkeypatch, caplog):
    replace = Path.replace

    def replace_unless_checkpoint(path, target):
        if Path(target).suffix == ".pt":
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", replace_unless_checkpoint)
    assert train(job).path.exists()
    assert "Writing a checkpoint" in caplog.text and "No space left" in caplog.text


@pytest.mark.parametrize("option", ["--weights", "--calibration", "--profile", "--dataset"])
@pytest.mark.parametrize("name", ["w.safetensors", "w.csv"])
def test_train_never_replaces_input(labapp, option, name):
    Path(name).write_text("# mine")
    result = labapp("train", "--out", "w.safetensors", option, name, "--overwrite")
    assert result.status == 2 and "also the input" in result.err
    assert Path(name).read_text() == "# mine"


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"recipe": {"preset": "paper", "batch": 512}}, "batch"),
        ({"objects": "magnitude-phase", "plan": {"phase_range": {"grey_low": 0}}}, "phase_range"),
        ({"plan": {"count": 3}}, "count"),
        ({"plan": {"mode": "cdp"}}, "mode"),
        ({"dataset": "run.h5", "plan": {"defocus_focal_mm": 150}}, "brings its own"),
        ({"dataset": "run.h5", "profile": {}}, "brings its own"),
    ],
)
def test_training_job_rejects_ineffective_value(values, cause):
    with pytest.raises(InputError, match=cause):
        TrainingJob(out="w.safetensors", **values)


def test_train_rejects_calibration_of_other_optics_than_profile(labapp):
    with Bench(simulate=True, calibration="none") as bench:
        CalibrationRun(bench, "c.h5", steps=["settling"], remember=False).execute()
    Path("p.toml").write_text("[optics]\nwavelength_nm = 532")
    result = labapp(
        "train", "--out", "w.safetensors", "--calibration", "c.h5", "--profile", "p.toml"
    )
    assert result.status == 2 and "another bench" in result.err
