import numpy as np
import PIL.Image
import pytest

from labapp import InputError
from labapp.denoiser_training import train_denoiser
from models.common.device import CPU
from models.denoisers.inference import load_denoiser
from tests.models.objects import load_image
from tests.models.test_denoisers import measure_psnr_db


def test_denoiser_training_writes_weights_that_denoise(tmp_path, monkeypatch):
    monkeypatch.setattr("models.denoisers.training.BATCH_SIZE", 2)
    monkeypatch.setattr("labapp.images.photographs.MIN_BYTES", 0)
    photograph = (255 * load_image(shape=(340, 340))).astype(np.uint8)
    PIL.Image.fromarray(photograph).save(tmp_path / "photograph.jpg")
    train_denoiser(weights := tmp_path / "weights.safetensors", (tmp_path,), steps=50, device="cpu")
    psnr_db = measure_psnr_db(load_denoiser(str(weights), CPU), load_image())
    assert psnr_db > measure_psnr_db(lambda images, _: images, load_image()) + 0.5


def test_denoiser_training_names_packages_of_photographs(tmp_path):
    with pytest.raises(InputError, match="mate-backgrounds"):
        train_denoiser(tmp_path / "weights.safetensors", (tmp_path,))
