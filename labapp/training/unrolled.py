"""Training of the unrolled network, on images and synthetic objects on random benches."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import torch

from labapp.images import open_images
from labapp.images.base import Image, ImageSource
from labapp.surrogates import escape_surrogates
from labapp.training.data import compute_digest
from labapp.training.job import TrainingJob
from labapp.training.setup import TrainingSetup
from models.common.progress import ProgressCallback
from models.unrolled.network import UnrolledNetwork
from models.unrolled.training import trainer
from models.unrolled.training.objects import IMAGE_PX
from models.unrolled.weights import UnrolledCard, load_unrolled_weights, resolve_unrolled_path

DIGEST_IMAGE_COUNT = 32


@contextmanager
def open_unrolled_training(
    job: TrainingJob, device: torch.device, on_progress: ProgressCallback
) -> Iterator[TrainingSetup]:
    """Read `job`'s images and initial weights."""
    images, recipe = open_images(job.images, IMAGE_PX), job.recipe
    if job.weights:
        network, _ = load_unrolled_weights(resolve_unrolled_path(job.weights))
    else:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(recipe.seed)
            network = UnrolledNetwork()
    network.to(device, memory_format=torch.channels_last).requires_grad_()  # type: ignore[call-overload]
    description = f"simulated frames of {Path(job.images).name} and synthetic objects"
    step_count = recipe.steps or (
        trainer.FINE_TUNING_STEP_COUNT if job.weights else trainer.STEP_COUNT
    )
    batch_size = recipe.batch if "batch" in recipe.model_fields_set else trainer.BATCH_SIZE
    values = {"steps": step_count, "batch": batch_size, "seed": recipe.seed}
    indices = range(0, len(images), -(-len(images) // DIGEST_IMAGE_COUNT))
    content = b"".join([b"%d" % len(images), *(images.read_image(i).tobytes() for i in indices)])
    training = trainer.UnrolledTrainer(network, partial(_draw_image, images), recipe.seed)
    yield TrainingSetup(
        network,
        UnrolledCard(trained_on=escape_surrogates(description), recipe={**values}),
        bool(job.weights),
        partial(training.train_network, step_count, batch_size, bool(job.weights)),
        training.compute_validation_psnr_db,
        trainer.VALIDATION_COUNT,
        {"images": compute_digest(content)},
    )


def _draw_image(images: ImageSource, rng: np.random.Generator) -> Image:
    return images.read_image(int(rng.integers(len(images))))
