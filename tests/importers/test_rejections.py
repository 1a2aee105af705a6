import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile

from labapp.importers.hints import StackHints
from labapp.importers.reader import read_stack
from models.common.errors import InputError
from models.optics.microscope import Microscope
from tests.importers.samples import FRAMES, GEOMETRY, LED_NA, parametrize_containers, write_npz

FPM = {"frames": FRAMES, **GEOMETRY}


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (FPM | {"frames": FRAMES * 1j}, "real numbers"),
        (FPM | {"led_na": LED_NA[:-1]}, "12 frames, but its led_na has 11 LEDs"),
        (FPM | {"led_na": LED_NA[:, 0]}, r"needs \(frames, 2\)"),
        (FPM | {"led_na": LED_NA * 80}, "sine of an angle"),
        (FPM | {"wavelength_m": 500}, "wavelength_m must be in"),
        (FPM | {"pixel_m": 6.5e-6}, "divided by the magnification"),
        (FPM | {"exposure": np.ones(5)}, "exposure needs 12 values"),
        (FPM | {"masks": FRAMES}, "cdp or fpm; choose one with `modality`"),
        ({"frames": FRAMES, "led_na": LED_NA, "na": 0.1}, "`wavelength_nm`.*`pixel_um`"),
        ({"frames": FRAMES}, "modality is unknown"),
        ({"frames": FRAMES, "masks": FRAMES[:5]}, r"\(5, 20, 24\), but the frames have"),
        ({"frames": FRAMES, "support": np.zeros((20, 24), bool)}, "support is empty"),
        ({"frames": FRAMES, "support": np.ones((5, 5), bool)}, "shape of the support"),
        ({"frames": np.stack([[FRAMES] * 2] * 2)}, "frames need"),
        ({"one": FRAMES, "other": FRAMES}, r"`dataset`: 'one' \(12, 20, 24\), 'other'"),
        ({"notes": np.arange(3)}, "holds no frames, only notes"),
    ],
)
def test_read_stack_names_cause_of_rejection(tmp_path, arrays, message):
    with pytest.raises(InputError, match=message):
        read_stack(write_npz(tmp_path, **arrays))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (FPM | {"frames": FRAMES * np.nan}, "no light"),
        (FPM | {"frames": FRAMES * 0}, "no light"),
        (FPM | {"dark": 5000}, "no light"),
        ({"frames": FRAMES * 0, "masks": 1j * FRAMES}, "no light"),
        ({"frames": FRAMES[0], "dark": 5000}, "no light"),
    ],
)
def test_reconstruct_rejects_stack_without_usable_values(labapp, tmp_path, arrays, message):
    outcome = labapp("reconstruct", write_npz(tmp_path, **arrays), "--method", "ap")
    assert outcome.status == 2 and message in outcome.err


def test_read_stack_requires_hint_for_ambiguous_frame_axis(tmp_path):
    cube = np.arange(1, 16**3 + 1).reshape(16, 16, 16)
    path = write_npz(tmp_path, images=cube, **GEOMETRY | {"led_na": np.tile(LED_NA[:8], (2, 1))})
    with pytest.raises(InputError, match="`frame_axis` 0 or 1 or 2"):
        read_stack(path)
    assert (read_stack(path, StackHints(frame_axis=-1)).frames[0, 1] == cube[:, :, 1]).all()


@parametrize_containers
def test_read_stack_rejects_truncated_file(tmp_path, write):
    path = write(tmp_path, **FPM)
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(InputError, match=path.name):
        read_stack(path)


def test_read_stack_rejects_oversized_stack_before_loading(tmp_path):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("frames", (12, 400_000, 400_000), "f4", chunks=True)
        file.update(GEOMETRY)
    with pytest.raises(InputError, match=r"has shape \(12, 400000, 400000\)"):
        read_stack(tmp_path / "huge.h5")


class PicklePayload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_read_stack_never_unpickles(tmp_path):
    objects = np.full((20, 20), PicklePayload(tmp_path / "touched"))
    np.save(tmp_path / "stack.npy", objects)
    for path in (tmp_path / "stack.npy", write_npz(tmp_path, frames=objects)):
        with pytest.raises(InputError):
            read_stack(path)
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize(
    ("image", "message"),
    [(FRAMES[0, :10], "no other images"), (np.ones((20, 24, 3), np.uint8), "in colour")],
)
def test_directory_rejects_mismatched_image(tmp_path, image, message):
    tifffile.imwrite(tmp_path / "1.tif", FRAMES[0])
    tifffile.imwrite(tmp_path / "2.tif", image)
    with pytest.raises(InputError, match=rf"2\.tif.*{message}"):
        read_stack(tmp_path)


def test_read_stack_rejects_paths_without_stack(tmp_path):
    (tmp_path / "notes.txt").write_text("frames")
    for name, message in {"gone.npz": "not exist", "notes.txt": "no known", "": "holds no"}.items():
        with pytest.raises(InputError, match=message):
            read_stack(tmp_path / name)


@pytest.mark.parametrize(
    ("arrays", "hints", "message"),
    [
        ({"frames": FRAMES[0]}, {"na": 0.1, "wavelength_nm": 500}, "CDI.*`na`, `wavelength_nm`"),
        ({"frames": FRAMES, "masks": FRAMES}, {"pixel_um": 2}, "CDP.*`pixel_um`"),
        ({"frames": FRAMES[0]}, {"profile_microscope": Microscope()}, "CDI.*`profile`"),
        (FPM, {"modality": "fpm", "support": Path("support.png")}, "FPM.*`support`"),
        ({"frames": FRAMES[0]}, {"frame_axis": 1}, "single frame; omit `frame_axis`"),
    ],
)
def test_read_stack_rejects_hints_of_other_modality(tmp_path, arrays, hints, message):
    with pytest.raises(InputError, match=message):
        read_stack(write_npz(tmp_path, **arrays), StackHints(**hints))


def test_read_stack_rejects_oversized_headers(tmp_path):
    header = {"descr": "<f4", "fortran_order": False, "shape": (500_000, 500_000)}
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as file, file.open("frames.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, header)
    tifffile.imwrite(tmp_path / "a.tif", FRAMES[0], metadata=None)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            file.pages.first.tags[tag].overwrite(500_000)
    for name in ("a.npz", "a.tif"):
        with pytest.raises(InputError, match="GB of memory"):
            read_stack(tmp_path / name)
