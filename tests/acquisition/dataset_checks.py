"""Independent checks, with plain h5py, that frames belong to their patterns."""

import zlib
from typing import NamedTuple

import h5py
import numpy as np
import torch

from drivers.simulated.scene import OVERSAMPLING_RANGE, REFERENCE_EXPOSURE_S
from models.optics.forward_model import BenchModel
from models.optics.geometry import PAPER_GEOMETRY, REFERENCE_FULL_SCALE
from models.optics.parameters import BenchParameters
from models.optics.sensor import REFERENCE_COUNTS, Sensor


def is_within_noise(frame, signal):
    """A correct frame scores about 1; one of a similar object scores hundreds."""
    sensor = Sensor()
    expected = np.minimum(signal + sensor.dark_counts, REFERENCE_FULL_SCALE)
    variance = signal / sensor.electrons_per_count + sensor.read_noise_counts**2
    return np.mean((frame - expected) ** 2 / variance) < 1.3


def find_wrong_frames(path, order_px=PAPER_GEOMETRY.order_px):
    """The confirmed frames that do not match their stored pattern and object."""
    with h5py.File(path, locking=False) as file:
        kernel, exposures = file["kernel_phase"][:], file["record/exposure_s"][:]
        frames, patterns, objects = file["frames"], file["patterns"], file["object_phase"]
        sizes = order_px, patterns.shape[1], frames.shape[1:]
        model = BenchModel.from_parameters(BenchParameters(), *sizes)
        oversampling = order_px / patterns.shape[1]
        counts = REFERENCE_COUNTS * (oversampling / np.clip(oversampling, *OVERSAMPLING_RANGE)) ** 2

        def is_correct(index):
            pattern = patterns[index]
            error = pattern * (2 * np.pi / 255) - np.pi - objects[index] - kernel
            intensity = model.predict_intensity(torch.from_numpy(pattern[None]))[0].numpy()
            signal = intensity * counts * exposures[index] / REFERENCE_EXPOSURE_S
            return np.cos(error).min() > 0.999 and is_within_noise(frames[index], signal)

        return [int(index) for index in np.flatnonzero(file["confirmed"]) if not is_correct(index)]


class StoredFrame(NamedTuple):
    content: bytes
    checksum: int
    is_retake: bool


def read_stored_frames(path):
    """The done frames and any that only the journal holds, by index, as the manual describes."""
    with h5py.File(path, locking=False) as file:
        frames = _read_rows(file, np.flatnonzero(file["done"]).tolist())
        if (index := int(file["journal/index"][0])) >= 0 and index not in frames:
            frames[index] = _read_rows(file["journal"], [0])[0]
    return frames


def _read_rows(group, indices):
    records = [f"record/{name}" for name in group["record"] if name not in ("checksum", "source")]
    arrays = [group[name][:] for name in sorted(["frames", "object_phase", "patterns", *records])]
    checksums, flags = group["record/checksum"][:], group["record/flags"][:]
    return {
        index: StoredFrame(
            b"".join(array[index].tobytes() for array in arrays), checksums[index], flags[index] & 1
        )
        for index in indices
    }


def find_torn_frames(path):
    """The stored frames that fail their checksums."""
    frames = read_stored_frames(path)
    return [index for index, frame in frames.items() if zlib.crc32(frame.content) != frame.checksum]


def read_array(path, name):
    with h5py.File(path, locking=False) as file:
        return file[name][:]
