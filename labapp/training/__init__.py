"""Training of a network, with resumable checkpoints."""

import csv
import json
import logging
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from labapp.images import list_source_paths
from labapp.storage.atomic_write import OutputFile
from labapp.training.data import compute_digest
from labapp.training.job import TrainingJob as TrainingJob
from labapp.training.sisprnet import open_sisprnet_training
from labapp.training.unrolled import open_unrolled_training
from models.common.checkpoints import JOB_FILE
from models.common.device import resolve_device
from models.common.distributed import get_rank
from models.common.progress import ProgressCallback, ignore_progress
from models.common.settings import Settings
from models.common.training_loop import CurvePoint, TrainingContext
from models.common.weights_file import serialise_weights
from models.sisprnet.weights import resolve_weights_path
from models.unrolled.weights import resolve_unrolled_path

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingResult:
    """The files and scores of a finished training."""

    path: Path
    curves: Path
    validation_images: int
    validation_psnr_db: float
    validation_psnr_before_db: float | None
    seconds: float
    refused: dict[int, str]
    """The dataset's excluded objects, each with the cause."""
    restart_cause: str | None
    """Why the checkpoints of an earlier training for this path were not resumed."""


def train(
    job: TrainingJob,
    overwrite: bool = False,
    on_progress: ProgressCallback = ignore_progress,
    inputs: Iterable[Path | None] = (),
) -> TrainingResult:
    """Train, resuming from the last checkpoint if the job and its inputs are unchanged.

    The preview is the list of `CurvePoint`. The outputs must not replace any of `inputs`.
    """
    started, device = time.monotonic(), resolve_device(job.device)
    outputs = [] if get_rank() else _create_outputs(job, overwrite, inputs)
    open_training = open_unrolled_training if job.is_unrolled else open_sisprnet_training
    with open_training(job, device, on_progress) as setup:
        initial = serialise_weights(setup.network, Settings()) if setup.is_tuning else b""
        digests = setup.digests | {"recipe": job.recipe.model_dump_json()}
        digests["weights"] = compute_digest(initial)
        directory, restart_cause = _select_checkpoint_directory(job.out, digests)
        if restart_cause and outputs:
            logger.warning(restart_cause)
        context = TrainingContext(directory, on_progress, setup.compute_validation_psnr_db, digests)
        before_db = context.validate() if setup.is_tuning else None
        setup.train_network(context)
    if outputs:
        try:
            with outputs[0].write() as path:
                path.write_bytes(serialise_weights(setup.network, setup.card))
        finally:
            with outputs[1].write() as path, path.open("w", encoding="utf-8", newline="") as file:
                csv.writer(file).writerows([CurvePoint._fields, *context.curve])
        shutil.rmtree(directory, ignore_errors=True)
    scores = setup.validation_count, context.curve[-1].validation_psnr_db, before_db
    seconds = time.monotonic() - started
    return TrainingResult(job.out, job.curves, *scores, seconds, setup.excluded, restart_cause)


def _create_outputs(
    job: TrainingJob, overwrite: bool, others: Iterable[Path | None]
) -> list[OutputFile]:
    """Validate the paths of the weights and of the curves."""
    inputs = [job.dataset, *list_source_paths(job.images), *others]
    resolve_path = resolve_unrolled_path if job.is_unrolled else resolve_weights_path
    inputs += [resolve_path(job.weights)] if job.weights else []
    inputs += [job.calibration] if isinstance(job.calibration, Path) else []
    output = OutputFile(job.out, overwrite, inputs)
    output.require_space(0)  # the margin holds the weights
    return [output, OutputFile(job.curves, overwrite, inputs)]


def _select_checkpoint_directory(out: Path, digests: dict[str, str]) -> tuple[Path, str | None]:
    """Return the directory, and the inputs that changed if only another job's exists.

    Its name depends on `digests`, so that no job resumes or replaces another's checkpoints.
    """
    prefix = f"{out.name}.checkpoints-"
    directory = out.with_name(prefix + compute_digest(json.dumps(digests).encode())[:8])
    others = [path for path in out.parent.glob("*.checkpoints-*") if path.name.startswith(prefix)]
    if directory.exists() or not others:
        return directory, None
    changed = ["job"]
    with suppress(OSError, ValueError, AttributeError):
        saved = json.loads((min(others) / JOB_FILE).read_bytes())
        changed = [name for name, digest in digests.items() if saved.get(name) != digest]
    return directory, (
        f"Training starts afresh, since the {', '.join(changed)} changed after the checkpoints "
        f"in {min(others)} were written. Delete them if they are no longer needed."
    )
