import gzip

import numpy as np
import PIL.Image
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

from labapp import InputError
from labapp.images import fashion_mnist, list_source_paths, make_source_absolute, open_images

GREY = np.random.default_rng(0).integers(256, size=(12, 9), dtype=np.uint8)
OPAQUE = np.full_like(GREY, 255)


def create_writer(pixels, mode=None):
    return lambda path: PIL.Image.fromarray(pixels).convert(mode).save(path)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("grey.png", create_writer(GREY)),
        ("Größe 图.PNG", create_writer(GREY)),
        ("colour.png", create_writer(GREY, "RGB")),
        ("palette.png", create_writer(GREY, "P")),
        ("alpha.png", create_writer(np.dstack([GREY, OPAQUE]))),
        ("colour and alpha.tif", create_writer(np.dstack([GREY, GREY, GREY, OPAQUE]))),
        ("deep.png", create_writer(GREY.astype(np.uint16) * 257)),
        ("deep.tif", lambda path: tifffile.imwrite(path, GREY.astype(np.uint16) * 257)),
        ("mac.tiff", lambda path: tifffile.imwrite(path, GREY.astype("u2") * 257, byteorder=">")),
        ("negative.tif", lambda path: tifffile.imwrite(path, ~GREY, photometric="miniswhite")),
        ("float.tif", lambda path: tifffile.imwrite(path, GREY / np.float32(255))),
        ("stack.npy", lambda path: np.save(path, GREY[None])),
        ("float.npy", lambda path: np.save(path, GREY / 255)),
    ],
)
def test_image_formats_give_same_grey_levels(tmp_path, name, write):
    write(tmp_path / name)
    np.testing.assert_allclose(
        open_images(str(tmp_path / name)).read_image(0), GREY / 255, atol=1e-6
    )


@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 255), min_size=1, max_size=6, unique=True))
def test_directory_is_read_in_natural_order_without_system_files(tmp_path_factory, numbers):
    directory = tmp_path_factory.mktemp("Bilder ü")
    for number in numbers:
        name = f"img{number}.png" if number % 2 else f"IMG{number}.TIF"
        create_writer(np.full((4, 4), number, np.uint8))(directory / name)
        (directory / f"._{name}").write_bytes(b"\x00\x05\x16\x07")
    for system_file in ("Thumbs.db", ".DS_Store", "desktop.ini"):
        (directory / system_file).write_bytes(b"system_file")
    images = open_images(str(directory))
    assert [round(255 * images.read_image(i)[0, 0]) for i in range(len(images))] == sorted(numbers)


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("text.png", lambda path: path.write_text("no image"), "not a PNG"),
        ("objects.npy", lambda path: np.save(path, np.array([{}])), "not a readable .npy"),
        ("nan.npy", lambda path: np.save(path, np.full((8, 8), np.nan)), "must lie in 0..1"),
        ("line.npy", lambda path: np.save(path, GREY[0]), "has shape"),
        ("vast.png", lambda path: PIL.Image.new("1", (9000, 9000)).save(path), "9000x9000"),
        ("empty", lambda path: path.mkdir(), "holds no PNG"),
    ],
)
def test_invalid_image_is_rejected_with_cause(tmp_path, name, write, cause):
    write(tmp_path / name)
    with pytest.raises(InputError, match=cause):
        open_images(str(tmp_path / name)).read_image(0)


def test_fashion_mnist_is_read_from_named_directory(tmp_path):
    pixels = np.arange(2 * 28 * 28).astype(np.uint8)
    header = np.array([2051, 2, 28, 28], ">u4").tobytes()
    file = tmp_path / fashion_mnist.FILES["test"][0]
    file.write_bytes(gzip.compress(header + pixels.tobytes()))
    images = open_images(f"fashion-mnist:test:{tmp_path}")
    np.testing.assert_allclose(255 * images.read_image(1).ravel(), pixels[784:], atol=1e-4)
    file.write_bytes(file.read_bytes()[:-30])
    with pytest.raises(InputError, match="cannot be read"):
        open_images(f"fashion-mnist:test:{tmp_path}")


@pytest.mark.skipif(
    not fashion_mnist.DEBIAN_DIRECTORY.exists(), reason="needs dataset-fashion-mnist"
)
def test_fashion_mnist_sample_equals_first_test_images():
    sample, test = open_images("fashion-mnist:sample"), open_images("fashion-mnist:test")
    assert all(
        (sample.read_image(index) == test.read_image(index)).all() for index in range(len(sample))
    )


@pytest.mark.parametrize(
    ("source", "absolute", "names"),
    [
        ("Images", "{}", ["Images"]),
        ("Photographs:Images", "photographs:{}", ["Images"]),
        ("photographs:", "photographs:", []),
        ("Fashion-MNIST:Test", "fashion-mnist:test", []),
        (
            "fashion-mnist:test:Images",
            "fashion-mnist:test:{}",
            ["train-images-idx3-ubyte.gz", "t10k-images-idx3-ubyte.gz"],
        ),
    ],
)
def test_source_resolves_only_its_path(tmp_path, monkeypatch, source, absolute, names):
    monkeypatch.chdir(tmp_path)
    assert make_source_absolute(source) == absolute.format(tmp_path.resolve() / "Images")
    assert [path.name for path in list_source_paths(source)] == names
