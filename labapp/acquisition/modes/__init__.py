"""The requests of each kind of run. The collector, the file and resuming are common to all."""

from labapp.acquisition.modes.base import AcquisitionMode
from labapp.acquisition.modes.dpc import DpcMode
from labapp.acquisition.modes.fpm import FpmMode
from labapp.acquisition.modes.slm import SlmMode
from labapp.bench import Bench
from labapp.plan import Plan


def create_mode(plan: Plan, bench: Bench, image_count: int | None = None) -> AcquisitionMode:
    """Return the mode of `plan`. With a known `image_count`, images are opened on first use."""
    if plan.mode == "dpc":
        return DpcMode(plan, bench)
    return FpmMode(plan, bench) if plan.mode == "fpm" else SlmMode(plan, bench, image_count)
