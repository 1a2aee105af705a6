"""Which array holds the frames, and which arrays describe them."""

from functools import partial

import h5py
import numpy as np
import pytest
import scipy.io
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

from labapp import InputError, StackHints
from labapp.importers.reader import read_stack
from tests.importers.samples import (
    FRAMES,
    GEOMETRY,
    LED_NA,
    OPTICS,
    TABLE,
    assert_equals_sample,
    simulate_pattern,
    write_hdf5,
    write_mat5,
    write_mat73,
    write_npz,
)

FRAMES_LAST = np.moveaxis(FRAMES, 0, 2)
PTYLAB_OPTICS = {"wavelength": 5e-7, "dxd": 8e-6, "magnification": 4, "zled": 0.06, "NA": 0.1}
ENCODER = 0.06 * LED_NA / np.sqrt(1 - (LED_NA**2).sum(axis=1, keepdims=True))


def write_mat7(directory, **arrays):
    scipy.io.savemat(directory / "stack.mat", arrays, do_compression=True)
    return directory / "stack.mat"


def create_cell(items):
    cell = np.empty(len(items), object)
    cell[:] = list(items)
    return cell


def write_series(directory, frames, pattern="img_{}.tif"):
    for number, frame in enumerate(frames, 1):
        tifffile.imwrite(directory / pattern.format(number), frame.astype(np.uint16))
    return directory / pattern.format(2)


parametrize_nested = pytest.mark.parametrize(
    "write", [write_hdf5, write_mat5, write_mat7, write_mat73]
)


@parametrize_nested
def test_read_stack_finds_frames_and_geometry_in_separate_groups(tmp_path, write):
    aperture = (FRAMES[0] > 2000).astype(np.uint8)
    path = write(
        tmp_path, scan={"raw": {"I": FRAMES_LAST}}, setup=GEOMETRY, aperture=aperture, zo=1
    )
    assert_equals_sample(read_stack(path))


@parametrize_nested
@pytest.mark.parametrize("dataset", ["green/frames", "/green/frames", "green.frames", "Green"])
def test_dataset_selects_stack_with_its_own_geometry(tmp_path, write, dataset):
    red = {"frames": FRAMES[::-1], "wavelength_m": 6.3e-7, "dark": 7}
    green = {"frames": FRAMES, "wavelength_m": 5e-7}
    path = write(tmp_path, red=red, green=green, **GEOMETRY | {"wavelength_m": 4e-7})
    with pytest.raises(InputError, match=r"`dataset`.*'green/frames' \(12, 20, 24\)") as error:
        read_stack(path)
    assert "'red/frames'" in str(error.value)
    assert_equals_sample(stack := read_stack(path, StackHints(dataset=dataset)))
    assert stack.dark_counts == 0


def test_unknown_dataset_lists_candidates(tmp_path):
    with pytest.raises(InputError, match=r"no array 'b'\. Choose from 'a/frames'"):
        read_stack(write_hdf5(tmp_path, a={"frames": FRAMES}), StackHints(dataset="b"))


@pytest.mark.parametrize("write", [write_mat5, write_mat7, write_mat73])
def test_read_stack_reads_cell_of_frames(tmp_path, write):
    assert_equals_sample(read_stack(write(tmp_path, s={"images": create_cell(FRAMES)}, **GEOMETRY)))


def test_read_stack_reads_struct_array_and_skips_other_classes(tmp_path):
    records = np.array([(frame, "text") for frame in FRAMES], [("image", "O"), ("note", "O")])
    others = {"sparse": scipy.sparse.eye(30, format="csc"), "empty": np.empty((0, 0)), "none": {}}
    assert_equals_sample(read_stack(write_mat7(tmp_path, shots=records, **others, **GEOMETRY)))


def test_read_stack_distinguishes_names_by_case(tmp_path):
    assert_equals_sample(read_stack(write_mat5(tmp_path, I=FRAMES_LAST, i=3, **GEOMETRY)))


def test_read_stack_reads_numbered_datasets_and_attributes(tmp_path):
    images = {f"image{number}": frame for number, frame in enumerate(FRAMES)}
    with h5py.File(path := write_hdf5(tmp_path, run=images, led_na=LED_NA.T), "r+") as file:
        file["run"].attrs.update({"Wavelength": 500, "NA": 0.1, "pixel_um": 2, "note": "text"})
        file["run/loop"] = file["run"]
    assert_equals_sample(read_stack(path))


def test_read_stack_ignores_unneeded_external_link(tmp_path):
    link = h5py.ExternalLink("absent.h5", "log")
    assert_equals_sample(read_stack(write_hdf5(tmp_path, frames=FRAMES, log=link, **GEOMETRY)))
    with pytest.raises(InputError, match="another file"):
        read_stack(write_hdf5(tmp_path, frames=FRAMES, dark=link, **GEOMETRY))


@pytest.mark.parametrize(
    "stored",
    [
        FRAMES[None],
        FRAMES.reshape(3, 4, 20, 24),
        FRAMES_LAST.reshape(20, 24, 2, 6),
        np.stack([FRAMES] * 3, axis=-1),
        np.stack([FRAMES_LAST] * 3, axis=2),
    ],
    ids=["singleton", "grid", "grid last", "colour", "MATLAB colour"],
)
def test_read_stack_reads_four_axes(tmp_path, stored):
    assert_equals_sample(read_stack(write_npz(tmp_path, images=stored, **GEOMETRY)))


@pytest.mark.parametrize("encoder", [ENCODER, ENCODER.T], ids=["rows", "columns"])
@pytest.mark.parametrize(
    ("orientation", "restore"),
    [
        (0, np.array),
        (1, np.fliplr),
        (2, np.flipud),
        (3, partial(np.rot90, k=2)),
        (4, np.transpose),
        (5, lambda image: np.fliplr(image.T)),
        (6, lambda image: np.flipud(image.T)),
        (7, lambda image: np.rot90(image.T, 2)),
    ],
)
def test_ptylab_orientation_applies_to_frames_and_mask(tmp_path, encoder, orientation, restore):
    """The transforms are those of `setOrientation` in PtyLab 0.3.7."""
    valid = FRAMES[0] > 100
    arrays = {"ptychogram": FRAMES, "encoder": encoder, "orientation": [orientation]}
    stack = read_stack(write_hdf5(tmp_path, **arrays, **PTYLAB_OPTICS, valid=valid))
    assert_array_equal(stack.frames[0], list(map(restore, FRAMES)))
    assert_array_equal(stack.valid, restore(valid))
    assert_allclose(stack.geometry.led_na, LED_NA, atol=1e-9)


def test_scanning_ptychography_is_rejected_unless_leds_are_given(tmp_path):
    path = write_hdf5(tmp_path, ptychogram=FRAMES, encoder=ENCODER, zo=0.08)
    with pytest.raises(InputError, match="scanning ptychography"):
        read_stack(path, OPTICS)
    (tmp_path / "table.csv").write_text(TABLE)
    assert_equals_sample(read_stack(path, OPTICS.updated(leds=tmp_path / "table.csv")))


@pytest.mark.parametrize("grid", ["3x4", "3, 4", (3, 4)])
def test_led_grid_replaces_table(tmp_path, grid):
    hints = OPTICS.updated(led_grid=grid, led_pitch_mm=4, led_distance_mm=80)
    geometry = read_stack(write_npz(tmp_path, images=FRAMES_LAST), hints).geometry
    assert_allclose(geometry.led_na[1], np.divide([-4, -2], np.linalg.norm([4, 2, 80])))
    assert geometry.led_distance_m == 0.08
    with pytest.raises(InputError, match="needs `led_grid`, `led_pitch_mm`"):
        read_stack(tmp_path / "stack.npz", hints.updated(led_pitch_mm=None))


@pytest.mark.parametrize(
    ("arrays", "defocus_um", "expected_m"),
    [
        ({"defocus_um": -8}, None, -8e-6),
        ({"z": 1e-5, "wlength": 5e-7}, None, 1e-5),
        ({"z": 1e-5}, None, None),
        ({"defocus_m": 1e-5}, -20, -2e-5),
    ],
)
def test_defocus_comes_from_hint_or_file(tmp_path, arrays, defocus_um, expected_m):
    path = write_mat5(tmp_path, frames=FRAMES, **GEOMETRY, **arrays)
    geometry = read_stack(path, StackHints(defocus_um=defocus_um)).geometry
    assert geometry.defocus_m == pytest.approx(expected_m)


def test_numbered_image_opens_its_series(tmp_path):
    (directory := tmp_path / "frames").mkdir()
    member = write_series(directory, FRAMES, "225.000_{}.TIF")
    write_series(directory, FRAMES[:5], "other_{}.tif")
    with pytest.raises(InputError, match=r"\(12, 20, 24\), but its modality is unknown"):
        read_stack(member)
    assert read_stack(member, StackHints(modality="cdi")).frames.shape == (1, 1, 20, 24)
    (tmp_path / "leds.csv").write_text(TABLE)
    assert_equals_sample(read_stack(member, OPTICS))


def test_numbered_diffraction_pattern_stands_alone(tmp_path):
    patterns = [simulate_pattern(seed) for seed in range(5)]
    assert_array_equal(read_stack(write_series(tmp_path, patterns)).frames[0], patterns[1:2])
    patterns[0] = patterns[0][:32]
    assert_array_equal(read_stack(write_series(tmp_path, patterns)).frames[0], patterns[1:2])


def test_directory_finds_frames_in_subdirectory(tmp_path):
    (tmp_path / "leds.csv").write_text(TABLE)
    for name, frames in {"green": FRAMES, "red": FRAMES[::-1]}.items():
        (tmp_path / name).mkdir()
        write_series(tmp_path / name, frames)
    with pytest.raises(InputError, match=r"'green'.*'red'"):
        read_stack(tmp_path, OPTICS)
    assert_equals_sample(read_stack(tmp_path, OPTICS.updated(dataset="green")))


def test_summary_and_result_name_array_modality_and_verdict(labapp, tmp_path):
    path = write_hdf5(tmp_path, run={"images": FRAMES})
    grid = "--led-grid", "3x4", "--led-pitch-mm", 4, "--led-distance-mm", 80
    optics = "--na", 0.1, "--pixel-um", 2, "--wavelength-nm", 500, "--dark", 1, "--saturation", 3900
    options = "--dataset", "run", "--method", "ap", "--out", "r.h5", "--json"
    summary = labapp("reconstruct", path, *grid, *optics, *options).summary
    for values in (summary, labapp("info", "r.h5", "--json").summary):
        assert (values["dataset"], values["modality"]) == ("run/images", "fpm")
        assert (values["input"]["dark"], values["input"]["saturation"]) == (1, 3900)
        assert values["verdict"] == summary["verdict"]
        assert bool(values.get("advice")) == bool(summary["not_fitting"])
