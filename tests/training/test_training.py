import csv
import gzip
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from labapp import Bench, InputError, Plan, Profile, Run, reconstruct
from labapp.calibration_run import create_nominal_calibration
from labapp.images import open_images
from labapp.training import TrainingJob, train
from models.sisprnet import weights
from models.sisprnet.training.recipe import Recipe


@pytest.fixture
def images(tmp_path):
    sample = open_images("fashion-mnist:sample")
    np.save(tmp_path / "images.npy", [sample.read_image(index) for index in range(40)])
    return tmp_path / "images.npy"


def evaluate_weights(labapp, images):
    options = "--weights", "w.safetensors", "--images", images, "--count", 4
    result = labapp("evaluate", *options, "--method", "sisprnet", "--json")
    return result.summary["methods"]["sisprnet"]


def test_training_reduces_loss_and_writes_usable_weights(labapp, images):
    result = labapp("train", "--out", "w.safetensors", "--images", images, "--steps", 12, "--json")
    with Path("w.csv").open() as file:
        curve = list(csv.DictReader(file))
    losses = [float(point["loss"]) for point in curve if point["stage"] == "sketch"]
    assert losses[-1] < losses[0] - 0.2
    assert result.summary["validation_psnr_db"] == float(curve[-1]["validation_psnr_db"])
    assert evaluate_weights(labapp, images)["psnr_db"] > 12
    assert not list(Path().glob("*checkpoints*"))


def test_interrupted_training_resumes_from_checkpoint(tmp_path, images, monkeypatch):
    monkeypatch.setattr("models.common.training_loop.CHECKPOINT_INTERVAL_S", 0)
    job = TrainingJob(
        out=tmp_path / "w.safetensors", recipe=Recipe(steps=4), plan=Plan(images=str(images))
    )
    reports = []

    def interrupt_training(progress):
        if (progress.stage, progress.done) == ("sketch", 2):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(job, on_progress=interrupt_training)
    assert not job.out.exists()
    train(job, on_progress=reports.append)
    assert [progress.done for progress in reports if progress.stage == "sketch"] == [3, 4]
    assert [point.step for point in reports[-1].preview] == [1, 2, 3, 4, 1]


def test_training_follows_object_px_and_crop_px(tmp_path, images):
    profile, path = Profile(slm={"object_px": 64}), tmp_path / "d.h5"
    with Bench(profile, simulate=True) as bench:
        Run(bench, Plan(count=3, frame_px=128), path).execute()
    recipe, plan = Recipe(steps=6, batch=64, crop_px=96), Plan(images=str(images))
    job = TrainingJob(
        out=tmp_path / "a.safetensors", recipe=recipe, plan=plan, profile=profile, device="cpu"
    )
    train(job)
    recipe = Recipe(steps=1, batch=64)
    tuned = train(
        TrainingJob(out=tmp_path / "b.safetensors", recipe=recipe, dataset=path, weights=job.out)
    )
    card = weights.load_weights(tuned.path)[1]
    assert (card.geometry.object_px, card.crop_px) == (64, 96)
    assert reconstruct(path, weights=tuned.path, device="cpu")["psnr_db"] > 12
    with pytest.raises(InputError, match="frames of at least 256x256"):
        reconstruct(path, method="sisprnet")


def test_fine_tuning_scales_crop_to_optics(tmp_path):
    with Bench(Profile(slm={"object_px": 64}), simulate=True) as bench:
        Run(bench, Plan(count=3, frame_px=256), path := tmp_path / "d.h5").execute()
    recipe = Recipe(steps=1, batch=64)
    trained = train(TrainingJob(out=tmp_path / "w.safetensors", recipe=recipe, dataset=path))
    assert weights.load_weights(trained.path)[1].crop_px == 256
    assert trained.validation_psnr_before_db > 27


def test_version_2_weights_load(tmp_path):
    """The sample's tensors are zero, so that it compresses."""
    sample = Path(__file__).parents[1] / "formats" / "weights-2.safetensors.gz"
    (path := tmp_path / "w.safetensors").write_bytes(gzip.decompress(sample.read_bytes()))
    network, card = weights.load_weights(path)
    assert (card.format_version, card.geometry.object_px, card.crop_px) == (2, 64, 96)
    assert network(torch.ones(1, 96, 96)).shape == (1, 2, 64, 64)


def test_fine_tuning_on_dataset_improves_psnr(tmp_path):
    with Bench(Profile(), simulate=True) as bench:
        bench.simulation.scene.axis_px = 609, 953
        Run(bench, Plan(count=100, frame_px=128), tmp_path / "shifted.h5").execute()
    job = TrainingJob(
        out=tmp_path / "w.safetensors", recipe=Recipe(steps=16), dataset=tmp_path / "shifted.h5"
    )
    trained = train(job)
    assert trained.validation_psnr_db > trained.validation_psnr_before_db + 1
    assert weights.load_weights(job.out)[1].trained_on == "simulated frames in shifted.h5"


def test_training_simulates_calibrated_bench(tmp_path, images):
    ideal = create_nominal_calibration(Profile(), {})
    dim_edges = ideal.updated(bench=ideal.bench.updated(log_beam=(0, 1.0, 0, -0.8, 0, -0.8)))
    scores = [
        train(
            TrainingJob(
                out=tmp_path / f"{name}.safetensors",
                recipe=Recipe(steps=1),
                plan=Plan(images=str(images)),
                weights="fashion-mnist",
                calibration=calibration,
            )
        ).validation_psnr_before_db
        for name, calibration in (("ideal", ideal), ("dim", dim_edges))
    ]
    assert scores[0] > scores[1] + 3


def test_paper_preset_trains_original_architecture(labapp, images, monkeypatch):
    monkeypatch.setattr("models.sisprnet.training.paper.BATCH_SIZE", 2)
    labapp("train", "--out", "w.safetensors", "--images", images, "--preset", "paper", "--steps", 1)
    network, card = weights.load_weights(Path("w.safetensors"))
    torch.manual_seed(0)
    untrained = weights.build_network(card)
    assert card.architecture == "released"
    changes = (network.last[1].weight - untrained.last[1].weight).abs()
    assert 3e-5 < changes.mean() < 2e-4  # Adam's first step is as large as its rate


def test_magnitude_phase_weights_give_scored_amplitude(labapp, images):
    kind = "--objects", "magnitude-phase", "--weights", "fashion-mnist"
    labapp("train", "--out", "w.safetensors", "--images", images, "--steps", 6, *kind)
    assert evaluate_weights(labapp, images)["amplitude_psnr_db"] > 9


@pytest.mark.skipif(sys.platform != "linux", reason="Gloo's loopback interface is named for Linux")
def test_two_processes_train_one_network(tmp_path, images):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launch = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    job = ["-m", "labapp", "train", "--images", images, "--steps", "2", "--out"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    subprocess.run(
        [sys.executable, *launch, *job, tmp_path / "two.safetensors"], check=True, env=environment
    )
    train(
        TrainingJob(
            out=tmp_path / "one.safetensors", recipe=Recipe(steps=2), plan=Plan(images=str(images))
        )
    )
    one, two = (
        weights.load_weights(tmp_path / f"{name}.safetensors")[0] for name in ("one", "two")
    )
    torch.testing.assert_close(one.centre, two.centre, atol=0.02, rtol=0.02)
    assert (
        1e-5 < (one.embed.weight - two.embed.weight).abs().mean() < 2e-3
    )  # the second process's gradients were used


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--out", "w.pth"], ".safetensors"),
        (["--device", "cuda:99"], "must be cpu"),
        (["--preset", "fast"], "compact"),
        (["--dataset", "d.h5", "--grey-low", 3], "brings its own"),
        (["--dataset", "absent.h5"], "no file"),
        (
            ["--images", "fashion-mnist:sample", "--preset", "paper", "--weights", "general"],
            "cannot start from",
        ),
    ],
)
def test_train_rejects_invalid_job(labapp, arguments, cause):
    result = labapp("train", "--out", "w.safetensors", *arguments)
    assert result.status == 2 and cause in result.err
    assert not list(Path().iterdir())
