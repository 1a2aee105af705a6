import struct

import h5py
import numpy as np
import PIL.Image
import pytest
import tifffile
from numpy.testing import assert_allclose

from labapp import InputError
from labapp.images import count_images, fashion_mnist, open_images

GREY = np.random.default_rng(0).integers(256, size=(12, 9), dtype=np.uint8)
GREY_16 = GREY * np.uint16(257)
PAGES = np.stack([np.roll(GREY, shift) for shift in range(5)])


def read_all(source):
    images = open_images(str(source))
    return np.stack([images.read_image(index) for index in range(len(images))])


def save_pages(path, pages, mode=None, **options):
    first, *others = (PIL.Image.fromarray(page).convert(mode) for page in pages)
    first.save(path, save_all=True, append_images=others, **options)


@pytest.mark.parametrize("suffix", ["png", "tif", "npy"])
@pytest.mark.parametrize(
    ("bits", "dtype"), [(1, "u1"), (1, "u2"), (8, "u2"), (10, "u2"), (12, "u2"), (14, "u2")]
)
def test_images_of_lower_bit_depth_span_full_range(tmp_path, bits, dtype, suffix):
    pixels, path = np.round(GREY / 255 * (2**bits - 1)).astype(dtype), tmp_path / f"a.{suffix}"
    np.save(path, pixels) if suffix == "npy" else PIL.Image.fromarray(pixels).save(path)
    assert_allclose(read_all(path)[0], pixels / (2**bits - 1), atol=1e-6)


@pytest.mark.parametrize(("peak", "white"), [(4000, 4095), (60_000, 65535)])
def test_images_of_one_source_share_white_level(tmp_path, peak, white):
    for index, level in enumerate([200, peak]):
        tifffile.imwrite(tmp_path / f"{index}.tif", np.full((4, 4), level, np.uint16))
    tifffile.imwrite(tmp_path / "2.tif", np.full((4, 4), 20, np.uint8))
    assert_allclose(read_all(tmp_path)[:, 0, 0], [200 / white, peak / white, 20 / 255], rtol=1e-6)


def test_acquire_gives_12_bit_image_same_phase_as_8_bit_image(labapp):
    phases = []
    for name, pixels in {"8": GREY, "12": np.round(GREY / 255 * 4095).astype("u2")}.items():
        tifffile.imwrite(f"{name}.tif", pixels)
        labapp("acquire", "--simulate", "--images", f"{name}.tif", "--frame-px", 128, "--out", name)
        with h5py.File(name) as file:
            phases.append(file["object_phase"][0])
    assert_allclose(*phases, atol=0.03)


@pytest.mark.parametrize(
    ("pixels", "options"),
    [
        (~GREY_16, {"photometric": "miniswhite"}),
        (GREY / 255, {}),
        ((GREY / 255).astype("f4"), {"byteorder": ">", "compression": "zlib"}),
        (np.dstack([GREY_16] * 3), {"photometric": "rgb"}),
        (np.stack([GREY] * 3), {"photometric": "rgb", "planarconfig": "separate"}),
        (np.dstack([0 * GREY] * 3 + [~GREY]), {"photometric": "separated"}),
        (~GREY, {"colormap": np.tile(np.arange(255, -1, -1, dtype="u2") * 257, (3, 1))}),
        (GREY, {"tile": (16, 16), "bigtiff": True}),
    ],
)
def test_tiff_variants_give_same_grey_levels(tmp_path, pixels, options):
    tifffile.imwrite(tmp_path / "a.tif", pixels, **options)
    assert_allclose(read_all(tmp_path / "a.tif")[0], GREY / 255, atol=1e-6)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_tiff_orientation_matches_png(tmp_path, orientation):
    exif = PIL.Image.Exif()
    exif[PIL.ExifTags.Base.Orientation] = orientation
    for name in ("a.png", "b.tif"):
        PIL.Image.fromarray(GREY).save(tmp_path / name, exif=exif)
    assert_allclose(*read_all(tmp_path))


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "LA", "P"])
def test_lzw_tiff_reads_every_page_and_strip(tmp_path, mode):
    save_pages(tmp_path / "a.tif", PAGES, mode, compression="tiff_lzw", strip_size=40)
    assert_allclose(read_all(tmp_path / "a.tif"), PAGES / 255, atol=1e-6)


def test_jpeg_tiff_reads_like_pillow(tmp_path):
    save_pages(tmp_path / "a.tif", PAGES, "YCbCr", compression="jpeg", quality=100)
    assert_allclose(read_all(tmp_path / "a.tif"), PAGES / 255, atol=0.02)


@pytest.mark.parametrize("byteorder", "<>")
def test_imagej_stack_with_one_ifd_reads_every_image(tmp_path, byteorder):
    pages = PAGES * np.uint16(257)
    tifffile.imwrite(tmp_path / "a.tif", pages, imagej=True, truncate=True, byteorder=byteorder)
    assert_allclose(read_all(tmp_path / "a.tif"), PAGES / 255, atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"imagej": True}, {"imagej": True, "truncate": True}])
def test_truncated_tiff_is_rejected_not_shortened(tmp_path, options):
    tifffile.imwrite(path := tmp_path / "a.tif", PAGES, **options)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match=r"cut short|damaged"):
        read_all(path)


def test_tiff_with_circular_page_links_is_rejected(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", PAGES)
    with tifffile.TiffFile(path, mode="r+") as file:
        file.filehandle.seek(file.pages.next_page_offset)
        file.filehandle.write(struct.pack("<I", file.pages.first.offset))
    with pytest.raises(InputError, match="links to an earlier page"):
        read_all(path)


@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
def test_multi_page_tiff_takes_linear_read_count(tmp_path, monkeypatch, compression):
    reads, read = [], tifffile.FileHandle.read
    monkeypatch.setattr(tifffile.FileHandle, "read", lambda *a: reads.append(1) or read(*a))
    read_counts = []
    for page_count in (20, 80):
        save_pages(tmp_path / "a.tif", [GREY] * page_count, compression=compression)
        reads.clear()
        assert len(read_all(tmp_path / "a.tif")) == page_count
        read_counts.append(len(reads))
    assert 0 < read_counts[1] <= 4 * read_counts[0]


def test_directory_reads_every_format_and_counts_skipped_files(tmp_path, caplog):
    for name in ("1.png", "2.bmp", "3.webp", "4.pgm", "5.jfif"):
        PIL.Image.fromarray(GREY).save(tmp_path / name, lossless=True, quality=100)
    save_pages(tmp_path / "6.gif", PAGES[:2])
    for name in ("7.heic", "notes.txt", "Thumbs.db"):
        (tmp_path / name).write_bytes(b"other")
    assert count_images(str(tmp_path)) == 7 and not caplog.text
    assert_allclose(read_all(tmp_path), PAGES[[0] * 6 + [1]] / 255, atol=0.01)
    assert caplog.text.count("skipped 2 in") == 1 and "7.heic, notes.txt" in caplog.text


def test_count_images_never_downloads(tmp_path, monkeypatch):
    monkeypatch.setattr(
        fashion_mnist, "load_images", lambda source: pytest.fail(f"loaded {source}")
    )
    assert count_images("fashion-mnist:train") == 60_000
    assert count_images("fashion-mnist:other") is None
    assert count_images(str(tmp_path / "missing")) is None
