"""Fashion-MNIST (Zalando Research, MIT licence): embedded, local or downloaded."""

import gzip
import zlib
from pathlib import Path

import numpy as np
import platformdirs

from labapp.images.arrays import ArrayImages
from models.common.errors import InputError

PREFIX = "fashion-mnist:"
SAMPLE = PREFIX + "sample"
"""The first 500 test images, which ship with the program."""

DEBIAN_DIRECTORY = Path("/usr/share/datasets/fashion-mnist")
BASE_URL = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/"
FILES = {
    "train": ("train-images-idx3-ubyte.gz", "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d"),
    "test": ("t10k-images-idx3-ubyte.gz", "md5:bef4ecab320f06d8554ea6380940ec79"),
}
"""Names, and the checksums that the data set's authors publish."""
IMAGE_COUNTS = {"sample": 500, "test": 10_000, "train": 60_000}


def parse_source(source: str) -> tuple[str, Path | None]:
    """Return the part and the directory in `fashion-mnist:<part>[:<directory>]`."""
    part, _, directory = source[len(PREFIX) :].partition(":")
    return part.lower(), Path(directory).expanduser() if directory else None


def load_images(source: str) -> ArrayImages:
    """Read the 28x28 images of `source`, downloading them if no copy is installed."""
    part, directory = parse_source(source)
    if PREFIX + part == SAMPLE:
        path = Path(__file__).with_name("fashion-mnist-sample.gz")
    elif part not in FILES:
        raise InputError(f"Fashion-MNIST has the parts sample, test and train, not '{part}'.")
    else:
        name, checksum = FILES[part]
        path = (directory or DEBIAN_DIRECTORY) / name
        if directory is None and not path.exists():
            path = _download_file(name, checksum)
    return ArrayImages(_read_idx(path), PREFIX + part)


def _download_file(name: str, checksum: str) -> Path:
    import pooch  # slow to import, and needed once

    cache = platformdirs.user_cache_path("labapp", appauthor=False)
    try:
        return Path(pooch.retrieve(BASE_URL + name, checksum, name, cache))
    except (OSError, ValueError) as error:
        raise InputError(
            f"Fashion-MNIST's {name} could not be downloaded ({error}). Install Debian's "
            "dataset-fashion-mnist, or name its directory: fashion-mnist:test:DIRECTORY."
        ) from error


def _read_idx(path: Path) -> np.ndarray:
    try:
        with gzip.open(path) as file:
            magic, count, rows, columns = np.frombuffer(file.read(16), ">u4").tolist()
            if (magic, rows, columns) != (2051, 28, 28) or not 0 < count <= IMAGE_COUNTS["train"]:
                raise ValueError("its header is not that of Fashion-MNIST's images")
            return np.frombuffer(file.read(count * 28 * 28 + 1), np.uint8).reshape(count, 28, 28)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {error}") from error
