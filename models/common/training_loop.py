"""An optimisation loop with a schedule, validation and resumable checkpoints."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from models.common.checkpoints import load_checkpoint, save_checkpoint, translate_checkpoint_errors
from models.common.distributed import distribute_module
from models.common.errors import LabError
from models.common.progress import Progress, ProgressCallback

CHECKPOINT_INTERVAL_S = 60.0
POINTS_PER_STAGE, MAX_STEPS_PER_POINT = 20, 2000
WARM_UP_FRACTION = 0.03


class CurvePoint(NamedTuple):
    """One row of the training curves."""

    stage: str
    step: int
    loss: float
    validation_psnr_db: float


@dataclass(frozen=True)
class TrainingContext:
    """What all stages of one training share."""

    checkpoint_directory: Path
    on_progress: ProgressCallback
    """Its preview is `curve`."""
    validate: Callable[[], float]
    job: dict[str, str] = field(default_factory=dict)
    """A digest of each of the job's inputs, saved beside the checkpoints."""
    curve: list[CurvePoint] = field(default_factory=list)


def get_triangular_factor(step: int, step_count: int) -> float:
    """Return the factor of the learning rate for a linear warm-up and a linear decay."""
    rise = (step + 1) / (WARM_UP_FRACTION * step_count)
    return min(rise, (1 - step / step_count) / (1 - WARM_UP_FRACTION), 1)


@dataclass(frozen=True)
class TrainingStage:
    """One stage of training."""

    name: str
    step_count: int
    learning_rate: float
    weight_decay: float = 0.0
    betas: tuple[float, float] = 0.9, 0.98
    schedule: Callable[[int, int], float] = get_triangular_factor
    create_optimiser: Callable[[nn.Module], torch.optim.Optimizer] | None = None
    """By default AdamW, with `betas` and `weight_decay`."""

    def count_done_steps(self, context: TrainingContext) -> int:
        """Return the number of steps in this stage's checkpoint."""
        return load_checkpoint(self._get_path(context), self.step_count).get("done", 0)

    def minimise_loss(
        self, module: nn.Module, compute_loss: Callable[[int], Tensor], context: TrainingContext
    ) -> None:
        """Minimise `compute_loss(step)`, resuming from this stage's checkpoint if there is one."""
        optimiser = (self.create_optimiser or self._create_adam)(module)
        first_step, losses, path, curve = 0, list[Tensor](), self._get_path(context), context.curve
        if state := load_checkpoint(path, self.step_count):
            with translate_checkpoint_errors(path):
                module.load_state_dict(state["module"])
                optimiser.load_state_dict(state["optimiser"])
                first_step, curve[:] = state["done"], [CurvePoint(*row) for row in state["curve"]]
        objective, saved_at = distribute_module(_Objective(module, compute_loss)), time.monotonic()
        interval = min(-(-self.step_count // POINTS_PER_STAGE), MAX_STEPS_PER_POINT)
        for step in range(first_step, self.step_count):
            optimiser.param_groups[0]["lr"] = self.learning_rate * self.schedule(
                step, self.step_count
            )
            optimiser.zero_grad()
            loss = objective(step)
            loss.backward()
            optimiser.step()
            losses.append(loss.detach())
            done = step + 1
            if done % interval == 0 or done == self.step_count:
                if not (mean_loss := torch.stack(losses).mean()).isfinite():
                    raise LabError("Training diverged. Try again with another `seed`.")
                curve.append(CurvePoint(self.name, done, float(mean_loss), context.validate()))
                losses.clear()
            if done == self.step_count or time.monotonic() - saved_at > CHECKPOINT_INTERVAL_S:
                state = {"module": module.state_dict(), "optimiser": optimiser.state_dict()}
                state |= {"done": done, "curve": list(map(tuple, curve))}
                save_checkpoint(path, state, context.job)
                saved_at = time.monotonic()
            context.on_progress(Progress(self.name, done, self.step_count, preview=curve))

    def _create_adam(self, module: nn.Module) -> torch.optim.Optimizer:
        return torch.optim.AdamW(
            module.parameters(), betas=self.betas, weight_decay=self.weight_decay, fused=True
        )

    def _get_path(self, context: TrainingContext) -> Path:
        return context.checkpoint_directory / f"{self.name}.pt"


class _Objective(nn.Module):
    """A loss as a module's forward pass, which is what `DistributedDataParallel` needs."""

    def __init__(self, module: nn.Module, compute_loss: Callable[[int], Tensor]) -> None:
        super().__init__()
        self.module, self.forward = module, compute_loss
