"""Training of SiSPRNet, on simulated or acquired frames."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch

from labapp.surrogates import escape_surrogates
from labapp.training.data import TrainingSource, compute_digest, open_source
from labapp.training.job import TrainingJob
from labapp.training.setup import TrainingSetup
from models.common.errors import InputError
from models.common.metrics import compute_psnr_db, remove_global_phase
from models.common.progress import ProgressCallback
from models.sisprnet import weights
from models.sisprnet.card import COMPACT_UR_WIDTH, ORIGINAL_UR_WIDTH, ModelCard
from models.sisprnet.original import OriginalSisprNet
from models.sisprnet.training.paper import train_as_published
from models.sisprnet.training.samples import TrainingData
from models.sisprnet.training.trainer import CompactTrainer


@contextmanager
def open_sisprnet_training(
    job: TrainingJob, device: torch.device, on_progress: ProgressCallback
) -> Iterator[TrainingSetup]:
    """Open `job`'s dataset or read its images, and read its initial weights."""
    with open_source(job, on_progress) as source:
        network, card, is_tuning = _create_network(job, source)
        if (data := source.create_data(card.crop_px, device)).training_count < 1:
            raise InputError("Training needs at least two images, since one is for validation.")
        network.to(device).requires_grad_()
        yield TrainingSetup(
            network,
            card,
            is_tuning,
            partial(train_as_published, network, data, job.objects, job.recipe, is_tuning)
            if isinstance(network, OriginalSisprNet)
            else CompactTrainer(network, data, job.recipe, is_tuning).train_network,
            partial(_compute_validation_psnr_db, network, card, data),
            data.validation_count,
            _compute_digests(job, source),
            source.excluded,
        )


def _create_network(
    job: TrainingJob, source: TrainingSource
) -> tuple[weights.Network, ModelCard, bool]:
    """Return the initial network, the result's card, and whether the network is pretrained."""
    recipe, conditions, is_original = job.recipe, source.conditions, job.recipe.preset == "paper"
    card = ModelCard(
        architecture="released" if is_original else "compact",
        normalisation="raw counts" if is_original else "floor and mean",
        geometry=conditions.geometry,
        crop_px=recipe.crop_px,
        object_kind=job.objects,
        phase_range=conditions.phase_range,
        sketch_px=source.sketch_px,
        ur_width=ORIGINAL_UR_WIDTH if is_original else COMPACT_UR_WIDTH,
        trained_on=escape_surrogates(source.description),
        recipe=recipe.model_dump(),
    )
    state: dict[str, torch.Tensor] = {}
    initial = ModelCard()
    if job.weights or (job.dataset and not is_original):
        pretrained, initial = weights.load_weights(weights.resolve_weights_path(job.weights))
        if not job.weights and initial.is_trained_for(conditions) is False:
            pretrained, initial = weights.load_weights(weights.resolve_weights_path("general"))
        if initial.architecture != card.architecture:
            raise InputError(
                f"`preset={recipe.preset}` cannot start from {initial.architecture} weights."
            )
        inherited = {"sketch_px", "ur_width"} - recipe.model_fields_set
        card, state = card.updated(**initial.model_dump(include=inherited)), pretrained.state_dict()
    if not is_original and "crop_px" not in recipe.model_fields_set:
        card = card.updated(crop_px=initial.scale_crop_px(card.geometry))
        for name in ("centre", "spread") if state else ():  # The features grow with the crop.
            state[name] *= card.crop_px / initial.crop_px
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(recipe.seed)
        network = weights.build_network(card)
    if state:
        network.load_state_dict(state)
    return network, card, bool(state)


@torch.no_grad()
def _compute_validation_psnr_db(
    network: weights.Network, card: ModelCard, data: TrainingData
) -> float:
    scores = []
    for frames, truths in data.iterate_validation():
        phases = network.eval()(frames)[:, 1].cpu().numpy()
        for phase, truth in zip(phases, truths.cpu().numpy(), strict=True):
            aligned = phase if card.knows_global_phase else remove_global_phase(phase, truth)
            scores.append(compute_psnr_db(aligned, truth))
    return float(np.mean(scores))


def _compute_digests(job: TrainingJob, source: TrainingSource) -> dict[str, str]:
    conditions = source.conditions
    bench = conditions.bench, conditions.pattern_bench, conditions.hot_pixels
    return source.digests | {
        "grey levels": str(conditions.phase_range),
        "geometry": conditions.geometry.model_dump_json(),
        "calibration or profile": compute_digest(repr(bench).encode()),
        "objects": job.objects,
    }
