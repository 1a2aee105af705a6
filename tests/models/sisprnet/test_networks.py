import os
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from labapp.reconstruction.evaluation import simulate_reference_frames
from models.common.device import resolve_device
from models.common.errors import InputError
from models.common.metrics import compute_psnr_db
from models.sisprnet import runtimes, weights
from models.sisprnet.card import ModelCard
from models.sisprnet.folding import fold_network
from models.sisprnet.original import OriginalSisprNet


@pytest.fixture(scope="module")
def original():
    torch.manual_seed(0)
    return OriginalSisprNet().eval().requires_grad_(False)


def test_original_architecture_has_authors_size_and_names(original):
    assert sum(parameter.numel() for parameter in original.parameters()) == 19_256_469
    shapes = {name: tuple(value.shape) for name, value in original.state_dict().items()}
    assert shapes["in_layer.extractor.0.conv.weight"] == (1024, 16384, 1, 1)
    assert shapes["preupsample.1.0.upsample.1.theta.weight"] == (64, 128, 1, 1)
    assert shapes["upsample1.0.0.upsample_chn.conv.weight"] == (64, 32, 3, 3)
    assert shapes["last.1.weight"] == (2, 2, 3, 3)


def test_authors_checkpoint_loads_and_folds_exactly(original, tmp_path):
    tensors = {f"module.{name}": value for name, value in original.state_dict().items()}
    torch.save(tensors, tmp_path / "authors.pth")
    loaded, card = weights.load_weights(tmp_path / "authors.pth")
    counts = 400 * torch.rand(1, 128, 128)
    assert card.architecture == "released"
    torch.testing.assert_close(
        fold_network(loaded).predict_parts(counts),
        original.predict_parts(counts),
        atol=2e-3,
        rtol=0,
    )


def test_compact_weights_default_to_original_width(tmp_path):
    card = ModelCard(architecture="compact")
    tensors = weights.build_network(card).state_dict()
    save_file(
        tensors, tmp_path / "w.safetensors", {"card": card.model_dump_json(exclude={"ur_width"})}
    )
    loaded = weights.load_weights(tmp_path / "w.safetensors")[0].state_dict()
    assert loaded["upsample1.0.0.upsample_chn.conv.weight"].shape == (64, 32, 3, 3)
    assert all(torch.equal(loaded[name], tensors[name]) for name in tensors)


def test_checkpoint_never_runs_code(tmp_path):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"weight": DirectoryCreator()}, tmp_path / "pickled.pth")
    with pytest.raises(InputError, match="plain tensors"):
        weights.load_weights(tmp_path / "pickled.pth")
    assert not (tmp_path / "ran").exists()


def test_weights_of_other_network_are_rejected(tmp_path):
    torch.save({"layer.weight": torch.zeros(3)}, tmp_path / "other.pth")
    with pytest.raises(InputError, match="missing, unexpected"):
        weights.load_weights(tmp_path / "other.pth")


@pytest.mark.parametrize("path", weights.SHIPPED_WEIGHTS.values(), ids=weights.SHIPPED_WEIGHTS)
def test_shipped_weights_are_small_and_have_card(path):
    card = weights.load_weights(path)[1]
    assert path.stat().st_size <= 15e6
    assert (card.geometry.order_px, card.object_kind) == (762, "phase-only")
    assert card.trained_on.startswith("simulated")


def test_runtimes_lose_under_tenth_of_decibel():
    """With a GPU, this covers the CUDA graphs too."""
    network, card = weights.load_weights(weights.SHIPPED_WEIGHTS["fashion-mnist"])
    labelled = simulate_reference_frames("fashion-mnist:sample", 24, card, 128)
    measurement = labelled.read_measurement(labelled.indices)

    def compute_mean_psnr_db(runtime):
        phases = [runtime(frames)[0, 1] for frames in measurement.frames]
        return np.mean(list(map(compute_psnr_db, phases, measurement.truth)))

    eager_db = compute_mean_psnr_db(runtimes.EagerRuntime(network))
    example = torch.from_numpy(measurement.frames[0])
    losses = {
        (runtime := create()).name: eager_db - compute_mean_psnr_db(runtime)
        for create in runtimes.list_runtime_factories(network, example, resolve_device())
    }
    assert losses and max(losses.values()) < 0.1, losses
    assert sys.modules["openvino_telemetry"] is None
