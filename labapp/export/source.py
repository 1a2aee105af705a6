"""The common view of a dataset and of a result that the export writers read."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from labapp.storage import layout, results
from labapp.storage.dataset import Dataset
from labapp.storage.hdf5 import open_for_reading, read_format, translate_read_errors
from labapp.storage.screening import find_frame_defect
from labapp.surrogates import escape_surrogates
from models.common.errors import InputError
from models.common.progress import Progress, ProgressCallback, ignore_progress

Array = NDArray[Any]


@dataclass(frozen=True)
class LazyStack:
    """Some rows of an array in a file, which are read one at a time."""

    path: Path
    array: h5py.Dataset
    indices: NDArray[np.intp]
    on_progress: ProgressCallback

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.indices), *self.array.shape[1:]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.array.dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def read_row(self, index: int | np.intp) -> Array:
        """Read row `index` of the underlying array."""
        with translate_read_errors(self.path):
            return self.array[index]

    def __iter__(self) -> Iterator[Array]:
        stage = f"exporting {self.array.name[1:]}"
        for done, index in enumerate(self.indices, 1):
            yield self.read_row(index)
            self.on_progress(Progress(stage, done, len(self.indices)))


@dataclass(frozen=True)
class ExportSource:
    """The exportable contents of a dataset, or of a result if `dataset` is None."""

    path: Path
    attributes: dict[str, Any]
    dataset: Dataset | None
    on_progress: ProgressCallback
    stacks: dict[str, LazyStack] = field(default_factory=dict)
    """Arrays with a row for each frame or object."""
    columns: dict[str, Array] = field(default_factory=dict)
    """A number or a string for each frame or object."""
    constants: dict[str, Array] = field(default_factory=dict)
    pixel_um: dict[str, float] = field(default_factory=dict)
    """The pixel size of each stack whose scale is known."""
    excluded: dict[int, str] = field(default_factory=dict)
    """The defect of each finished frame that is excluded."""

    @property
    def simulated(self) -> bool:
        return bool(self.attributes.get("simulated"))

    @property
    def title(self) -> str:
        return escape_surrogates(self.path.name) + ", simulated" * self.simulated

    @property
    def channels(self) -> list[str]:
        """The names of the main stacks."""
        return [layout.FRAMES] if self.dataset else ["phase", "amplitude"]

    def __len__(self) -> int:
        return len(self.columns["index"])

    def collect_variables(self) -> dict[str, Array | LazyStack]:
        """Return the variables of an .npz or .mat file: arrays, pixel sizes and metadata."""
        values: dict[str, object] = {**self.constants, **self.columns}
        values |= {f"{name}_pixel_um": size for name, size in self.pixel_um.items()}
        values |= {"simulated": self.simulated, "metadata": json.dumps(self.attributes)}
        plan = self.dataset and self.dataset.header.plan
        if self.dataset and plan and plan.mode == "fpm" and len(plan.colours) < 2:
            from labapp.importers.acquired import read_fpm_dataset  # loads PyTorch

            fpm = read_fpm_dataset(self.dataset)  # under the names that `read_stack` reads
            geometry = {"led_na": fpm.geometry.oriented_led_na, "led_orientation": None}
            values |= {k: v for k, v in (vars(fpm.geometry) | geometry).items() if v is not None}
            values |= {"exposure": fpm.exposure, "dark": fpm.dark_counts}
            values["saturation"] = np.int64(fpm.saturation_counts)
        return {**self.stacks, **{name: np.asarray(value) for name, value in values.items()}}

    def require_dataset(self, mode: str, purpose: str) -> Dataset:
        """Return the dataset, or raise InputError about `purpose` unless it is of `mode`."""
        if self.dataset is None or self.dataset.header.plan.mode != mode:
            raise InputError(f"{purpose} needs a dataset of mode {mode}; {self.path} is not one.")
        return self.dataset


@contextmanager
def open_source(path: Path, on_progress: ProgressCallback) -> Iterator[ExportSource]:
    """Open a result, or a dataset without its unconfirmed and damaged frames."""
    if read_format(path) == results.FORMAT:
        with open_for_reading(path) as file:
            yield _read_result_source(file, path, on_progress)
    else:
        with Dataset(path) as dataset:
            yield _read_verified_source(dataset, on_progress)


def create_dataset_source(
    dataset: Dataset, indices: NDArray[np.intp], on_progress: ProgressCallback = ignore_progress
) -> ExportSource:
    """Return the source of the frames `indices`, which become the column `index`."""
    header, profile = dataset.header, dataset.header.profile
    source = ExportSource(dataset.path, header.model_dump(mode="json"), dataset, on_progress)
    source.columns["index"] = indices
    for name, array in layout.list_arrays(dataset[layout.FRAMES].file).items():
        if name.startswith("record/") or name == layout.LED_NUMBER:
            values = dataset[name][:][indices]
            if values.dtype.kind == "S":
                values = np.strings.decode(values, "utf-8", "replace")
            source.columns[name.removeprefix("record/")] = values
        elif "checksum" in array.attrs or name in layout.DRIFT:
            source.constants[name.replace("/", "_")] = array[:]
        elif name != layout.DONE:
            source.stacks[name] = LazyStack(dataset.path, array, indices, on_progress)
            source.pixel_um[name] = profile.optics.slm_pitch_um
    uses_leds, sample_um = header.plan.uses_leds, profile.microscope.pixel_m * 1e6
    source.pixel_um[layout.FRAMES] = sample_um if uses_leds else profile.optics.camera_pitch_um
    return source


def _read_verified_source(dataset: Dataset, on_progress: ProgressCallback) -> ExportSource:
    dataset.require_intact_constants()
    finished, excluded = np.flatnonzero(dataset.done), {}
    for done, index in enumerate(finished.tolist(), 1):
        if defect := find_frame_defect(dataset, index):
            excluded[index] = defect
        on_progress(Progress("verifying", done, len(finished)))
    if len(excluded) == len(finished):
        cause = f"usable frame. {defect}" if excluded else "finished frame yet."
        raise InputError(f"{dataset.path} holds no {cause}")
    with translate_read_errors(dataset.path):
        source = create_dataset_source(dataset, np.setdiff1d(finished, list(excluded)), on_progress)
    return replace(source, excluded=excluded)


def _read_result_source(file: h5py.File, path: Path, on_progress: ProgressCallback) -> ExportSource:
    attributes, arrays = results.read_structure(file, path)
    source = ExportSource(path, attributes, None, on_progress)
    source.columns["index"] = indices = np.arange(len(arrays["phase"]))
    with translate_read_errors(path):
        for name, array in arrays.items():
            if array.ndim == 1:
                source.columns[name] = array[:]
            else:
                source.stacks[name] = LazyStack(path, array, indices, on_progress)
        if pixel_um := _find_result_pixel_um(attributes, path.parent):
            source.pixel_um.update(phase=pixel_um, amplitude=pixel_um)
            source.pixel_um.update(dict.fromkeys(arrays.keys() & {"colour"}, pixel_um))
    return source


def _find_result_pixel_um(attributes: dict[str, Any], directory: Path) -> float | None:
    """Results of labapp 0.1.0 state no pixel size; it is the SLM pitch of the adjacent dataset."""
    if pixel_m := attributes.get("pixel_size_m") or attributes.get("settings", {}).get("pixel_m"):
        return round(pixel_m * 1e6, 9)
    with suppress(InputError), Dataset(directory / str(attributes.get("source"))) as dataset:
        return dataset.header.profile.optics.slm_pitch_um
    return None
