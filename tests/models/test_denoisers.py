import numpy as np
import pytest
import torch

from benchmarks.lpr_simulation import compute_error_db, read_grey
from models.common.device import CPU
from models.denoisers.inference import load_denoiser
from models.denoisers.tv import denoise_tv
from tests.models.objects import load_image

SIGMA = torch.tensor(25 / 255)
FFDNET = load_denoiser("ffdnet", CPU)


def add_noise(image):
    clean = torch.tensor(image)[None, None]
    return clean + SIGMA * torch.randn(clean.shape, generator=torch.Generator().manual_seed(0))


def measure_psnr_db(denoiser, image):
    return compute_error_db(denoiser(add_noise(image), SIGMA).numpy() - image)


def test_ffdnet_beats_tv_which_beats_identity():
    image = load_image(shape=(101, 127))
    assert measure_psnr_db(FFDNET, image) > measure_psnr_db(denoise_tv, image) + 1
    assert measure_psnr_db(denoise_tv, image) > measure_psnr_db(lambda x, _: x, image) + 5


def test_ffdnet_is_near_authors_network_on_set12(outside_data):
    paths = (outside_data / "images" / "set12").glob("*.png")
    scores = [measure_psnr_db(FFDNET, read_grey(path)) for path in paths]
    assert len(scores) == 12
    assert np.mean(scores) > 30.43 - 0.4


def test_ffdnet_is_equivariant_to_scale_and_offset():
    images = add_noise(load_image())
    transformed = (FFDNET(1000 * images - 3000, 1000 * SIGMA) + 3000) / 1000
    assert (transformed - FFDNET(images, SIGMA)).abs().max() < SIGMA / 10


def test_ffdnet_tiles_leave_no_seams(monkeypatch):
    images = add_noise(load_image(shape=(131, 150)))
    expected = FFDNET(images, SIGMA)
    monkeypatch.setattr("models.denoisers.inference.TILE_PX", 64)
    assert (FFDNET(images, SIGMA) - expected).abs().max() < SIGMA / 10


@pytest.mark.parametrize("denoiser", [FFDNET, denoise_tv])
def test_denoiser_uses_each_objects_sigma(denoiser):
    images, sigma = add_noise(load_image()).repeat(3, 1, 1, 1), torch.tensor([0.1, 1e-4, 0])
    expected = torch.cat([denoiser(images[:1], level) for level in sigma])
    assert (denoiser(images, sigma.view(3, 1, 1, 1)) - expected).abs().max() < SIGMA / 10
    torch.testing.assert_close(expected[2], images[2])
