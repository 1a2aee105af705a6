"""`labapp verify`."""

from labapp.cli import options
from labapp.cli.output import print_summary, show_progress
from models.common.errors import LabError


def run_command(path: options.File, as_json: options.Json = False) -> None:
    """Verify every checksum in a dataset."""
    from labapp.storage.dataset import Dataset
    from labapp.storage.hdf5 import translate_read_errors

    with translate_read_errors(path), Dataset(path) as dataset, show_progress() as on_progress:
        damaged = dataset.verify_checksums(on_progress)
    counts = {
        "frames_done": int(dataset.done.sum()),
        "frames_unconfirmed": dataset.unconfirmed_count,
        "frames_planned": len(dataset.done),
    }
    print_summary({"file": path, **counts, "intact": not damaged, "damaged": damaged}, as_json)
    if damaged:
        raise LabError(f"{len(damaged)} parts of {path} do not match their checksums.")
