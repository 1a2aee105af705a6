import csv
import gzip
from pathlib import Path

import numpy as np
import pytest
import torch
from skimage import data

from labapp import InputError, TrainingJob
from models.unrolled.training import trainer
from models.unrolled.training.benches import ExampleSource
from models.unrolled.weights import SHIPPED_PATH, load_unrolled_weights


@pytest.fixture
def images(tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "VALIDATION_COUNT", 2)
    monkeypatch.setattr("models.common.training_loop.POINTS_PER_STAGE", 1)
    np.save(path := tmp_path / "images.npy", [data.camera()[::4, ::4], data.moon()[::4, ::4]])
    return path


def test_training_writes_weights_that_reconstruct(labapp, images, dataset):
    options = "--preset", "unrolled", "--images", images, "--steps", 3, "--batch", 2
    summary = labapp("train", "--out", "w.safetensors", *options, "--weights", "unrolled", "--json")
    assert summary.summary["validation_psnr_db"] > 15
    with Path("w.csv").open() as file:
        assert [row["stage"] for row in csv.DictReader(file)] == ["coarse", "fine", "detail"]
    (tuned, card), (shipped, _) = map(load_unrolled_weights, (Path("w.safetensors"), SHIPPED_PATH))
    assert card.recipe == {"steps": 3, "batch": 2, "seed": 0}
    assert not any(
        torch.equal(a.first.weight, b.first.weight) for a, b in zip(tuned, shipped, strict=True)
    )
    result = labapp("evaluate", dataset, "--weights", "w.safetensors", "--count", 2, "--json")
    assert result.summary["methods"]["unrolled"]["psnr_db"] > 30
    rejected = labapp("reconstruct", dataset, "--method", "sisprnet", "--weights", "w.safetensors")
    assert rejected.status == 2 and "for the unrolled network" in rejected.err


def test_examples_are_reproducible_and_finite():
    source = ExampleSource(lambda rng: rng.random((9, 7), np.float32), 32, (0,))
    for index in range(25):
        examples = source[index]
        assert examples.samples.intensity.isfinite().all() and examples.truth.isfinite().all()
    assert torch.equal(source[24].samples.intensity, examples.samples.intensity)


@pytest.mark.parametrize(
    "values", [{"dataset": "a.h5"}, {"plan": {"defocus_focal_mm": 90}}, {"calibration": "c.h5"}]
)
def test_job_rejects_bench_options(values):
    with pytest.raises(InputError, match="random benches"):
        TrainingJob(out="w.safetensors", recipe={"preset": "unrolled"}, **values)


def test_released_weights_load(tmp_path):
    sample = Path(__file__).parents[1] / "formats" / "unrolled-weights-1.safetensors.gz"
    (path := tmp_path / "w.safetensors").write_bytes(gzip.decompress(sample.read_bytes()))
    network, card = load_unrolled_weights(path)
    assert len(network) == 3 and card.format_version == 1
