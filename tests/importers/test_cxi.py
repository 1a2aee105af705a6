"""Files laid out as in the CXI specification, version 1.6."""

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from labapp import InputError, StackHints
from labapp.importers.reader import import_stack, read_stack
from labapp.importers.source import StackSource
from tests.importers.samples import simulate_pattern, write_hdf5, write_npz

PATTERN = simulate_pattern()
PATTERNS = np.stack([simulate_pattern(seed) for seed in range(3)])
SUPPORT = np.pad(np.ones((14, 14), bool), (0, 34))


def write_cxi(directory, image=None, link="soft", target="image_1", axes=None, **members):
    entry = members | ({"image_1": {"data": PATTERN} | image} if image is not None else {})
    path = write_hdf5(directory, cxi_version=160, entry_1=entry).replace(directory / "a.cxi")
    with h5py.File(path, "r+") as file:
        data = file[f"entry_1/{target}/data"]
        links = {"soft": h5py.SoftLink(data.name), "hard": data, "copy": data[:]}
        file["entry_1/data_1/data"] = links[link]
        if axes:
            data.attrs["axes"] = axes
    return path


def create_mask(*flagged):
    mask = np.zeros(PATTERN.shape, np.uint32)
    for row, column, bits in flagged:
        mask[row, column] = bits
    return mask


def read_objects(path, **hints):
    return import_stack(StackSource(path, StackHints(**hints))).measurements


@pytest.mark.parametrize("link", ["soft", "hard", "copy"])
def test_cxi_combines_masks_of_image_and_detector(tmp_path, link):
    image = {"mask": create_mask((1, 2, 0x10), (3, 3, 0x1000))}
    instrument = {"detector_1": {"mask": create_mask((5, 6, 0x4)), "data_dark": PATTERN * 0 + 9}}
    stack = read_stack(write_cxi(tmp_path, image, link, instrument_1=instrument))
    assert np.argwhere(~stack.valid).tolist() == [[1, 2], [5, 6]]
    assert stack.dark_counts == 0 and not stack.geometry.is_dark_stated


def test_cxi_reads_linked_detector_only(tmp_path):
    first = {"data": PATTERNS[1], "mask": create_mask((5, 6, 1))}
    second = {"data": PATTERN, "mask": create_mask((1, 2, 1)), "data_dark": PATTERN * 0 + 9}
    instrument = {"detector_1": first, "detector_2": second}
    stack = read_stack(
        write_cxi(tmp_path, target="instrument_1/detector_2", instrument_1=instrument)
    )
    assert np.argwhere(~stack.valid).tolist() == [[1, 2]]
    assert (stack.dark_counts == 9).all() and stack.geometry.is_dark_stated


def test_cxi_accepts_mask_of_good_pixels(tmp_path):
    stack = read_stack(write_cxi(tmp_path, {"mask": 1 - create_mask((1, 2, 1))}))
    assert np.argwhere(~stack.valid).tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("data_type", "data"),
    [
        (np.bytes_("intensity"), PATTERN),
        ("unphased amplitude", np.sqrt(PATTERN)),
        (np.array([b"Unphased Amplitude "]), np.sqrt(PATTERN)),
        ("amplitude", 1j * np.sqrt(PATTERN)),
    ],
)
def test_cxi_converts_data_type_to_intensity(tmp_path, data_type, data):
    image = {"data": data, "data_type": data_type, "data_space": "diffraction"}
    assert_allclose(read_stack(write_cxi(tmp_path, image)).frames[0, 0], PATTERN)


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        ({}, None),
        ({"image_center": [21.5, 29.75, 0.5]}, (29.25, 21)),
        ({"image_center": [24, 24, 0]}, (24, 24)),
        ({"image_center": [24, 24, 0], "data": PATTERN + PATTERN[::-1, ::-1]}, (23.5, 23.5)),
        ({"image_center": [0, 0, 0], "is_fft_shifted": 0}, None),
        ({"is_fft_shifted": 1}, (0, 0)),
        ({"is_fft_shifted": 1, "image_center": [0, 0, 0]}, (0, 0)),
        ({"is_fft_shifted": [1], "image_center": [24.5, 24.5, 0.5]}, None),
    ],
)
def test_cxi_states_centre(tmp_path, image, expected):
    path = write_cxi(tmp_path, image)
    assert read_stack(path).geometry.centre_px == expected
    assert read_stack(path, StackHints(centre_px="20,21.5")).geometry.centre_px == (20, 21.5)


def test_cxi_skips_real_space_image_but_takes_its_support(tmp_path):
    real = {"data": SUPPORT * 1.0, "data_space": "real", "mask": SUPPORT * 0x10000}
    stack = read_stack(write_cxi(tmp_path, real, image_2={"data": PATTERN}))
    assert_array_equal(stack.frames[0, 0], PATTERN)
    assert_array_equal(stack.geometry.support, SUPPORT)


@pytest.mark.parametrize(
    ("image", "axes", "message"),
    [
        ({"data_space": "real"}, None, "real-space image"),
        ({"data_type": "autocorrelation"}, None, "type 'autocorrelation'"),
        ({"data": PATTERNS, "dimensionality": 3}, None, "a volume"),
        ({"data": PATTERNS}, "translation:y:x", "scanning ptychography"),
        ({"data": PATTERNS[None]}, "experiment_identifier:module_identifier:y:x", "modules"),
        ({"image_center": [500, 3, 0]}, None, "outside the frame"),
    ],
)
def test_cxi_names_unsuitable_data(tmp_path, image, axes, message):
    with pytest.raises(InputError, match=message):
        read_stack(write_cxi(tmp_path, image, axes=axes))


def test_cxi_lists_entries(tmp_path):
    entries = {f"entry_{n + 1}": {"data_1": {"data": PATTERNS[n]}} for n in range(2)}
    with pytest.raises(InputError, match=r"'entry_1/data_1/data'.*'entry_2/data_1/data'"):
        read_stack(path := write_hdf5(tmp_path, **entries))
    assert_array_equal(read_stack(path, StackHints(dataset="entry_2")).frames[0], PATTERNS[1:2])


def test_cxi_gives_each_shot_its_mask_and_centre(tmp_path):
    masks = np.stack([create_mask((index, 0, 1)) for index in range(3)])
    centres = [[24.5 + index, 24.5, 0] for index in range(3)]
    image = {"data": np.stack([PATTERN] * 3), "mask": masks, "image_center": centres}
    objects = read_objects(write_cxi(tmp_path, image, axes="experiment_identifier:y:x"))
    assert [np.argwhere(~o.valid[0]).tolist() for o in objects] == [[[0, 0]], [[1, 0]], [[2, 0]]]
    assert [o.geometry.centre_px for o in objects] == [(24, 24), (24, 25), (24, 26)]


@pytest.mark.parametrize("peak_counts", [300, 50_000])
def test_patterns_are_objects_only_if_they_differ(tmp_path, peak_counts):
    exposures = [simulate_pattern(0, peak_counts=peak_counts * n) + 100 for n in (1, 2, 5)]
    assert len(read_objects(write_npz(tmp_path, frames=exposures, support=SUPPORT))) == 1
    assert len(read_objects(tmp_path / "stack.npz", frames_as="objects")) == 3
    objects = [simulate_pattern(seed, peak_counts=peak_counts) for seed in range(3)]
    assert len(read_objects(write_npz(tmp_path, frames=objects, support=SUPPORT))) == 3
    assert len(read_objects(tmp_path / "stack.npz", frames_as="exposures")) == 1


def test_reconstruct_writes_row_for_each_object(labapp, tmp_path):
    patterns = PATTERNS * [[[1]], [[0]], [[4]]]
    path = write_cxi(tmp_path, {"data": patterns}, axes="experiment_identifier:y:x")
    np.save("support.npy", SUPPORT)
    options = "--support", "support.npy", "--method", "hio", "--out", "r.h5", "--json"
    summary = labapp("reconstruct", path, *options).summary
    assert summary["objects"] == 2 and "no light" in summary["refused"]["1"]
    with h5py.File("r.h5") as result:
        energies = np.square(result["amplitude"][:]).sum(axis=(1, 2))
    assert np.isnan(energies[1])
    assert_allclose(energies[::2], patterns.sum(axis=(1, 2))[::2], rtol=0.2)
