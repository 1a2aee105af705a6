"""Reading HDF5 files that may be damaged, and the attributes that all labapp files share."""

import atexit
import io
import json
import os
import posixpath
import re
import struct
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import accumulate
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import h5py
import numpy as np

from models.common.errors import InputError, LabError

_HEAP_SIGNATURE = b"GCOL\x01"
_HEAP_OBJECT_HEADER = struct.Struct("<H6xQ")  # index and size; the heap's header is as long
_STRING_ATTRIBUTE = re.compile(
    rb"\x19\x01..\x10\0\0\0\x10\0\0\0\x01\0\0\0\0\0\x08\0"  # variable length, of bytes
    rb"\0{4}\x01\0{7}(?P<length>....)",  # a scalar, and the start of its value
    re.DOTALL,
)
_MAX_HEADER_BYTES = 2**16
_MAX_COMPRESSION_RATIO = 2000  # deflate reaches 1032
_MAX_UNSTORED_BYTES = 2**26
_MAX_LINK_DEPTH = 8
_open_files = WeakValueDictionary[int, h5py.File]()


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Translate whatever a library raises while it reads `path` into one `InputError`."""
    try:
        yield
    except LabError:
        raise
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(
            f"{path} cannot be opened ({error.strerror}). Check that it exists, that you may read "
            "it, and that no other program has locked it."
        ) from error
    except Exception as error:  # the libraries raise many kinds of error for a damaged file
        cause = "is cut short" if "truncated" in str(error) else "is damaged or of another format"
        detail = " ".join(str(error).split())[:200] or type(error).__name__
        raise InputError(
            f"{path} {cause} ({detail}). Restore it from a copy, or create it again."
        ) from error


def open_for_reading(path: Path) -> h5py.File:
    """Open `path` without a lock. Damage and references to other files raise an error on access."""
    if not path.is_file():
        raise InputError(f"There is no file at {path}.")
    with translate_read_errors(path):
        try:
            return _CheckedFile(path)
        except OSError as error:
            if error.errno or h5py.is_hdf5(path):
                raise
            cause = "damaged or of another format" if path.stat().st_size else "empty"
            raise InputError(
                f"{path} is not an HDF5 file: it is {cause}. Name another file, or restore this "
                "one from a copy."
            ) from error


def read_format(path: Path) -> str | None:
    """Return the root attribute `format`, or None unless `path` is an HDF5 file that has one."""
    with translate_read_errors(path):
        if not path.is_file() or not h5py.is_hdf5(path):
            return None
        with open_for_reading(path) as file:
            return str(file.attrs["format"]) if "format" in file.attrs else None


def write_attributes(file: h5py.File, values: Mapping[str, Any]) -> None:
    """Write root attributes: numbers and text unchanged, dictionaries as JSON. None is omitted."""
    for name, value in values.items():
        if value is not None:
            file.attrs[name] = _encode_attribute(value)


def read_attributes(file: h5py.File) -> dict[str, Any]:
    """Return the root attributes, decoded as the inverse of `write_attributes`."""
    return {name: _decode_attribute(value) for name, value in file.attrs.items()}


def read_versioned_attributes(
    file: h5py.File, path: Path, format_name: str, latest_version: int
) -> dict[str, Any]:
    """Return the root attributes, after checking `format` and `format_version`."""
    if str(file.attrs.get("format")) != format_name:
        raise InputError(f"{path} is not a {format_name}.")
    attributes = read_attributes(file)
    if (version := attributes.get("format_version")) not in range(1, latest_version + 1):
        raise InputError(f"{path} has format version {version}: update labapp to read it.")
    return attributes


def _encode_attribute(value: Any) -> Any:
    """Text that resembles JSON, or that h5py rejects, becomes a fixed-length string."""
    if isinstance(value, str) and (value.startswith("{") or not value.isprintable()):
        return np.bytes_(value.encode(errors="surrogatepass"))
    return json.dumps(value) if isinstance(value, dict) else value


def _decode_attribute(value: Any) -> Any:
    if isinstance(value, bytes):
        with suppress(UnicodeError):
            return value.decode(errors="surrogatepass")
        return value.decode("latin-1")
    if isinstance(value, str) and value.startswith("{"):
        with suppress(ValueError):
            return json.loads(value)
    return value.tolist() if hasattr(value, "tolist") else value


def _check_type(name: str, datatype: h5py.h5t.TypeID) -> None:
    """HDF5 crashes on a variable-length type that is neither a sequence (0) nor a string (1)."""
    if datatype.get_class() == h5py.h5t.VLEN and datatype.encode()[3] & 0xF > 1:
        raise OSError(f"'{name}' has an invalid variable-length type")


@atexit.register
def _close_open_files() -> None:
    """HDF5 would close them after Python has shut down, and crash on calling into the stream."""
    for file in list(_open_files.values()):
        file.close()


class _CheckedStream(io.FileIO):
    """Validates the structures of variable-length strings, which HDF5 trusts, as it reads them.

    They have no checksums. HDF5 loops for ever on a global heap object of size zero, and
    allocates whatever length a string claims.
    """

    def readinto(self, buffer: Any) -> int:
        view, offset, count = memoryview(buffer).cast("B"), self.tell(), 0
        while count < len(view) and (received := super().readinto(view[count:])):
            count += received  # one system call returns at most 2 GB
        if count < len(view):
            raise OSError(f"truncated at byte {offset + count}")
        if view[: len(_HEAP_SIGNATURE)] == _HEAP_SIGNATURE:
            self._check_heap(offset)
        elif count <= _MAX_HEADER_BYTES:
            self._check_strings(view, offset)
        return count

    def __del__(self) -> None:
        self.close()  # like any h5py.File, without a ResourceWarning

    @property
    def size_bytes(self) -> int:
        return os.fstat(self.fileno()).st_size

    def _check_strings(self, block: memoryview, offset: int) -> None:
        for match in _STRING_ATTRIBUTE.finditer(block):
            if int.from_bytes(match["length"], "little") > self.size_bytes:
                raise OSError(f"invalid string attribute at byte {offset + match.start()}")

    def _check_heap(self, offset: int) -> None:
        header_size = _HEAP_OBJECT_HEADER.size
        end = offset + self._read_heap_header(offset)[1]
        if end > self.size_bytes:  # an array's data, or a heap that HDF5 rejects
            return
        offset += header_size
        while offset + header_size <= end:
            index, size = self._read_heap_header(offset)
            size = header_size + (size + 7) // 8 * 8 if index else size  # index 0 is free space
            if not header_size <= size <= end - offset:
                raise OSError(f"invalid global heap object at byte {offset}")
            offset += size

    def _read_heap_header(self, offset: int) -> tuple[int, ...]:
        self.seek(offset)
        return _HEAP_OBJECT_HEADER.unpack(self.read(_HEAP_OBJECT_HEADER.size))


class _CheckedFile(h5py.File):
    """Reads through Python, so it shares no lock or state with an `h5py.File` of the same path."""

    def __init__(self, path: Path) -> None:
        self._path, self._stream = path, _CheckedStream(path)
        with ExitStack() as on_error:
            on_error.callback(self._stream.close)
            super().__init__(self._stream, "r")
            on_error.callback(self.close)
            for name in self.attrs:
                _check_type(name, self.attrs.get_id(name).get_type())
            on_error.pop_all()
        _open_files[id(self)] = self

    def close(self) -> None:
        super().close()
        self._stream.close()

    def __getitem__(self, name: Any) -> Any:
        with translate_read_errors(self._path):
            if exists := self._check_links(name.encode() if isinstance(name, str) else name):
                node = super().__getitem__(name)
                if isinstance(node, h5py.Dataset):
                    self._check_storage(name, node)
                node.owning_file = self  # keeps the file in _open_files while the node is in use
        if not exists:
            raise KeyError(name)
        return node

    def get(self, name: str, default: Any = None, **options: Any) -> Any:
        """h5py's implementation, which `items` and `values` call too, bypasses `__getitem__`."""
        if options:
            return super().get(name, default, **options)
        try:
            return self[name]
        except KeyError:
            return default

    def _check_links(self, name: bytes, depth: int = 0) -> bool:
        """Return whether `name` resolves; raise if it leads into another file."""
        links = self.id.links
        parts = [part for part in name.split(b"/") if part not in (b"", b".")]
        for prefix in accumulate(parts, lambda parent, part: parent + b"/" + part):
            if not links.exists(prefix):
                return False
            if (kind := links.get_info(prefix).type) == h5py.h5l.TYPE_SOFT:
                target = posixpath.join(posixpath.dirname(prefix), links.get_val(prefix))
                if depth == _MAX_LINK_DEPTH or not self._check_links(target, depth + 1):
                    return False
            elif kind != h5py.h5l.TYPE_HARD:
                raise self._make_external_error(name.decode(errors="replace"))
        return True

    def _check_storage(self, name: str, array: h5py.Dataset) -> None:
        if array.is_virtual or array.external:
            raise self._make_external_error(name)
        _check_type(name, array.id.get_type())
        size_bytes = (array.size or 0) * array.dtype.itemsize
        file_bytes = self._stream.size_bytes
        if size_bytes > max(_MAX_UNSTORED_BYTES, _MAX_COMPRESSION_RATIO * file_bytes):
            raise OSError(f"/{name} has shape {array.shape}, but the file has {file_bytes} bytes")

    def _make_external_error(self, name: str) -> InputError:
        return InputError(
            f"'{name}' in {self._path} refers to data in another file, which labapp does not "
            "follow. Open that file, or copy the data into this one."
        )
