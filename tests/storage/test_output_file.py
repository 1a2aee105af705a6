import errno
import io
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pytest

from labapp.errors import InputError, LabError
from labapp.locks import get_file_key, hold_file_lock, hold_lock
from labapp.storage import atomic_write, hdf5_writer
from labapp.storage.atomic_write import OutputConflictError, OutputFile, create_hdf5

IS_WINDOWS = sys.platform == "win32"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out.txt"


@pytest.fixture(params=["hard links", "no hard links"])
def file_system(request, monkeypatch):
    if request.param == "no hard links":
        monkeypatch.setattr(os, "link", make_failing_function(errno.EPERM))


def make_failing_function(code):
    def raise_error(*_, **__):
        raise OSError(code, os.strerror(code))

    return raise_error


def write_text(output, text="new"):
    with output.write() as temporary_path:
        temporary_path.write_text(text)


def read_directory(directory):
    return {path.name: path.read_text() for path in directory.iterdir()}


def test_output_creates_directories_only_when_writing(tmp_path, file_system):
    output = OutputFile(tmp_path / "a" / "b" / "out.txt")
    assert not any(tmp_path.iterdir())
    write_text(output, "first")
    write_text(output, "second")
    assert read_directory(output.path.parent) == {"out.txt": "second"}


@pytest.mark.parametrize("overwrite", [False, True])
def test_output_keeps_file_that_appeared(path, overwrite, file_system):
    output = OutputFile(path, overwrite)
    path.write_text("other")
    path.with_name("out-1.txt").write_text("third")
    with pytest.raises(OutputConflictError, match=r"kept as .*out-2\.txt") as raised:
        write_text(output)
    assert raised.value.kept_path == path.with_name("out-2.txt")
    expected = {"out.txt": "other", "out-1.txt": "third", "out-2.txt": "new"}
    assert read_directory(path.parent) == expected


@pytest.mark.parametrize("change", ["swapped", "edited"])
def test_output_keeps_file_that_changed(path, change):
    path.write_text("old")
    output = OutputFile(path, overwrite=True)
    other = path.with_name("other") if change == "swapped" else path
    other.write_text("other")
    other.replace(path)
    with pytest.raises(OutputConflictError):
        write_text(output)
    assert read_directory(path.parent) == {"out.txt": "other", "out-1.txt": "new"}


def test_output_rejects_input_under_any_name(path):
    path.write_text("input")
    aliases = [path.with_name("hard"), path.parent / ".." / path.parent.name / path.name]
    os.link(path, aliases[0])
    if IS_WINDOWS:
        aliases.append(path.with_name("OUT.TXT"))
    else:
        aliases.append(path.with_name("soft"))
        aliases[-1].symlink_to(path)
    for alias in aliases:
        for target, source in ((alias, path), (path, alias)):
            with pytest.raises(InputError, match="also the input"):
                OutputFile(target, overwrite=True, inputs=[None, "fashion-mnist:sample", source])


def test_output_rejects_image_in_input_directory(tmp_path):
    for name in ("led.TIF", "result.h5"):
        (tmp_path / name).touch()
    with pytest.raises(InputError, match="also the input"):
        OutputFile(tmp_path / "led.TIF", overwrite=True, inputs=[tmp_path])
    write_text(OutputFile(tmp_path / "result.h5", overwrite=True, inputs=[tmp_path]))


def test_output_keeps_dataset_that_came_into_use(path):
    path.write_text("dataset")
    output = OutputFile(path, overwrite=True)
    with hold_file_lock(path), pytest.raises(OutputConflictError, match="in use"):
        write_text(output)
    assert read_directory(path.parent) == {"out.txt": "dataset", "out-1.txt": "new"}


def test_output_rejects_name_reserved_by_another_thread(path):
    with hold_lock(get_file_key(path)), ThreadPoolExecutor(1) as executor:
        write_text(OutputFile(path))
        with pytest.raises(InputError, match="in use"):
            executor.submit(OutputFile, path, overwrite=True).result()


def test_output_handles_open_file(path, monkeypatch):
    monkeypatch.setattr(atomic_write, "PUBLISH_TIMEOUT_S", 0)
    path.write_text("old")
    output = OutputFile(path, overwrite=True)
    with path.open():
        if IS_WINDOWS:
            with pytest.raises(InputError, match="open in another program"):
                OutputFile(path, overwrite=True)
        else:
            monkeypatch.setattr(os, "replace", make_failing_function(errno.EACCES))
        with pytest.raises(OutputConflictError, match="program"):
            write_text(output)
    assert read_directory(path.parent) == {"out.txt": "old", "out-1.txt": "new"}


def test_output_keeps_temporary_file_if_no_rename_works(path, monkeypatch):
    output = OutputFile(path)
    for name in ("link", "rename", "replace"):
        monkeypatch.setattr(os, name, make_failing_function(errno.EIO))
    with pytest.raises(OutputConflictError) as raised:
        write_text(output)
    assert read_directory(path.parent) == {raised.value.kept_path.name: "new"}


def test_output_probes_directory_instead_of_trusting_access(path, monkeypatch):
    monkeypatch.setattr(os, "open", make_failing_function(errno.EACCES))
    assert os.access(path.parent, os.W_OK)
    with pytest.raises(InputError, match="Check the permissions"):
        OutputFile(path)


INVALID_NAMES = {"x" * 256: "longer than 255", "a\0b": "null", "file/a": "not a directory"}
if IS_WINDOWS:
    INVALID_NAMES["Q:/data/a.h5"] = "drive Q: does not exist"
    for name in ("a?.h5", "12:30.h5", "nul", "COM1.h5", "a.h5.", "b*/a.h5"):
        INVALID_NAMES[name] = "not a valid name"
else:
    INVALID_NAMES[os.devnull] = "not a regular file"


@pytest.mark.parametrize("name", INVALID_NAMES, ids=lambda name: ascii(name[:16]))
def test_output_rejects_invalid_name(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("file").touch()
    with pytest.raises(InputError, match=INVALID_NAMES[name]):
        OutputFile(name, overwrite=True)
    assert read_directory(tmp_path) == {"file": ""}


def test_output_accepts_longest_name(tmp_path):
    directory = Path(f"\\\\?\\{tmp_path}") if IS_WINDOWS else tmp_path  # lifts MAX_PATH
    output = OutputFile(directory / f"{'x' * 251}.txt")
    output.path.write_text("other")
    with pytest.raises(OutputConflictError):
        write_text(output)
    assert read_directory(directory) == {output.path.name: "other", f"{'x' * 249}-1.txt": "new"}


def test_output_rejects_size_beyond_free_space(path):
    with pytest.raises(InputError, match="Too little disk space"):
        OutputFile(path).require_space(10**18)


def test_output_does_not_blame_disk_for_missing_input(path):
    with pytest.raises(FileNotFoundError), OutputFile(path).write():
        path.with_name("input").read_text()


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("capacity_bytes", [0, 100, 3000, 10_000, 30_000])
def test_hdf5_survives_full_disk(path, monkeypatch, capacity_bytes, compression):
    class SmallDisk(io.FileIO):
        def write(self, data):
            if self.tell() >= capacity_bytes:
                make_failing_function(errno.ENOSPC)()
            return super().write(data[: capacity_bytes - self.tell()])

    guarded_type = type("GuardedSmallDisk", (hdf5_writer._GuardedFile, SmallDisk), {})
    monkeypatch.setattr(hdf5_writer, "_GuardedFile", guarded_type)
    path.write_text("old")
    output, values = OutputFile(path, overwrite=True), np.random.default_rng(0).random(500)
    with (
        pytest.raises(LabError, match="Free some space"),
        output.write() as temporary_path,
        create_hdf5(temporary_path) as file,
    ):
        file.attrs["record"] = "x" * 5000
        for index in range(8):
            file.create_dataset(str(index), data=values, compression=compression)
    assert read_directory(path.parent) == {"out.txt": "old"}


def test_hdf5_opens_with_default_driver(path):
    with create_hdf5(path, userblock_size=512) as file:
        file["values"] = np.arange(5)
        file.create_dataset("sparse", (10**6,), "u1")[0] = 7
    with h5py.File(path) as file:
        assert file["values"][:].tolist() == [0, 1, 2, 3, 4] and file.userblock_size == 512
        assert file["sparse"][:].sum() == 7
