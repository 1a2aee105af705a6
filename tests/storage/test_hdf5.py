import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import pytest

from labapp import Dataset, InputError
from labapp.importers.reader import read_stack
from labapp.storage.hdf5 import open_for_reading, read_attributes, write_attributes
from tests.importers.samples import FRAMES, GEOMETRY, write_hdf5

ROOT = Path(__file__).parents[2]
RELEASED_DATASET = ROOT / "tests/formats/dataset-1.h5"


@pytest.mark.parametrize("openers", [(h5py.File, Dataset), (Dataset, h5py.File)])
def test_dataset_and_h5py_open_one_file_in_either_order(openers):
    with openers[0](RELEASED_DATASET) as first, openers[1](RELEASED_DATASET) as second:
        assert (first["frames"][0] == second["frames"][0]).all()


def test_process_exits_cleanly_with_dataset_left_open():
    script = (
        "import ctypes, sys, labapp\n"
        "frames = labapp.Dataset(sys.argv[1])['frames']\n"
        "ctypes.pythonapi.Py_IncRef(ctypes.py_object(frames))"  # as a daemon thread would hold it
    )
    subprocess.run([sys.executable, "-c", script, RELEASED_DATASET], check=True, cwd=ROOT)


@pytest.mark.parametrize(
    "text", ['{"a.h5', '{"a": 1}', "{}", "latin\udce9.h5", "line\nbreak", "日本.h5", "", "a\0b"]
)
def test_attributes_keep_text_as_text(tmp_path, text):
    values = {"source": text, "settings": {"weights": text}, "count": 3}
    with h5py.File(tmp_path / "result.h5", "w") as file:
        write_attributes(file, values)
    with open_for_reading(tmp_path / "result.h5") as file:
        assert read_attributes(file) == values


def test_info_reads_released_result_whose_source_resembles_json(labapp):
    with h5py.File(shutil.copy(ROOT / "tests/formats/result-1.h5", "result.h5"), "r+") as file:
        file.attrs["source"] = '{"a.h5'
    assert labapp("info", "result.h5", "--json").summary["source"] == '{"a.h5'


@pytest.mark.parametrize("kind", ["link", "soft link", "linked group", "virtual", "raw"])
def test_read_stack_rejects_data_in_other_files(tmp_path, kind):
    other = write_hdf5(tmp_path, frames=FRAMES, **{"data_1/data": FRAMES})
    FRAMES.tofile(raw := tmp_path / "frames.raw")
    with h5py.File(tmp_path / "linking.h5", "w") as file:
        file.update(GEOMETRY)
        if kind == "link":
            file["frames"] = h5py.ExternalLink(other, "frames")
        elif kind == "soft link":
            file["detector/data"] = h5py.ExternalLink(other, "frames")
            file["frames"] = h5py.SoftLink("detector/data")
        elif kind == "linked group":
            file["entry_1"] = h5py.ExternalLink(other, "/")
        elif kind == "virtual":
            layout = h5py.VirtualLayout(FRAMES.shape, FRAMES.dtype)
            layout[:] = h5py.VirtualSource(other, "frames", FRAMES.shape)
            file.create_virtual_dataset("frames", layout)
        else:
            file.create_dataset("frames", FRAMES.shape, FRAMES.dtype, external=raw)
    with pytest.raises(InputError, match="refers to data in another file"):
        read_stack(tmp_path / "linking.h5")


def test_read_stack_follows_soft_links_and_ignores_circular_ones(tmp_path):
    links = {"frames": h5py.SoftLink("/detector/data"), "loop": h5py.SoftLink("/loop")}
    path = write_hdf5(tmp_path, **{"detector/data": FRAMES}, **links, **GEOMETRY)
    assert (read_stack(path).frames[0] == FRAMES).all()


@pytest.mark.parametrize("size_bytes", [0, 1, 7, 8, 515, 5000])
@pytest.mark.parametrize("command", ["info", "verify", "reconstruct"])
def test_commands_name_file_that_is_not_hdf5(labapp, command, size_bytes):
    Path("text.h5").write_bytes(b"x" * size_bytes)
    outcome = labapp(command, "text.h5")
    assert outcome.status == 2 and "is not an HDF5 file" in outcome.err
    assert ("empty" in outcome.err) == (size_bytes == 0) and "cut short" not in outcome.err


@pytest.mark.parametrize("size_bytes", [8, 50, 5000])
def test_dataset_names_truncation(tmp_path, size_bytes):
    (tmp_path / "cut.h5").write_bytes(RELEASED_DATASET.read_bytes()[:size_bytes])
    with pytest.raises(InputError, match="cut short"):
        Dataset(tmp_path / "cut.h5")
