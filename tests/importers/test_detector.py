"""Dark levels, saturation, invalid pixels and colour."""

import struct
import zlib
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter

from labapp import InputError, StackHints
from labapp.importers.reader import read_stack
from tests.importers.samples import (
    FRAMES,
    GEOMETRY,
    OPTICS,
    TABLE,
    simulate_pattern,
    write_hdf5,
    write_mat5,
    write_npz,
)

PATTERN = simulate_pattern()
IS_BAD = np.zeros(PATTERN.shape, bool)
IS_BAD[8], IS_BAD[40, 41], IS_BAD[3, 30] = True, True, True
SMOOTH = gaussian_filter(np.random.default_rng(0).random((12, 32, 40)), (0, 2, 2))
SMOOTH *= np.geomspace(4000, 40, 12)[:, None, None]


def write_directory(directory, frames, suffix):
    for number, frame in enumerate(frames):
        PIL.Image.fromarray(frame).save(directory / f"{number}.{suffix}")
    (directory / "leds.csv").write_text(TABLE)
    return directory


def create_mosaic(gains, dark=0):
    return (SMOOTH * np.tile(np.reshape(gains, (2, 2)), (16, 20)) + dark).round().astype(np.uint16)


@pytest.mark.parametrize(
    ("dtype", "marker"),
    [
        ("f4", np.nan),
        ("f8", -np.inf),
        ("f8", -1),
        ("f4", 2**32 - 1),
        ("u4", 2**32 - 1),
        ("u4", 2**32 - 2),
        ("i4", -1),
        ("i4", -2),
        ("i4", -(2**31)),
        ("u2", 2**16 - 1),
    ],
)
def test_markers_become_invalid_pixels(tmp_path, dtype, marker):
    frame = PATTERN.astype(dtype)
    frame[IS_BAD] = marker
    stack = read_stack(write_npz(tmp_path, frames=frame))
    assert_array_equal(stack.valid, ~IS_BAD)
    assert_array_equal(stack.frames[0, 0], PATTERN * ~IS_BAD)
    assert stack.full_scale is None


def test_saturation_is_distinguished_from_all_ones_markers(tmp_path):
    frame = np.where(IS_BAD, 65535, (4 * PATTERN).clip(max=65535)).astype(np.uint16)
    stack = read_stack(write_npz(tmp_path, frames=frame))
    assert_array_equal(stack.valid, ~IS_BAD)
    assert stack.full_scale == 65535


def test_negative_noise_is_no_marker(tmp_path):
    noise = np.random.default_rng(0).integers(-2, 3, PATTERN.shape)
    assert read_stack(write_npz(tmp_path, frames=PATTERN + noise)).valid is None


def test_nan_in_one_frame_spares_others(tmp_path):
    frames = FRAMES.astype(np.float32)
    frames[3, 4, 5] = np.nan
    stack = read_stack(write_npz(tmp_path, frames=frames, **GEOMETRY))
    assert np.argwhere(~stack.valid).tolist() == [[3, 4, 5]]


@pytest.mark.parametrize("bits", range(8, 17))
@pytest.mark.parametrize("dtype", ["u2", "f8"])
def test_full_scale_is_found_at_any_depth_and_alignment(tmp_path, bits, dtype):
    counts = (SMOOTH / 2000 * 2**bits).clip(max=2**bits - 1).astype(np.uint16)
    for frames in (counts, counts << 16 - bits):
        stack = read_stack(write_npz(tmp_path, frames=frames.astype(dtype), **GEOMETRY))
        assert stack.full_scale == frames.max() and stack.valid is None
    frames = (counts.clip(max=0.9 * 2**bits).astype(np.uint16) << 16 - bits).astype(dtype)
    assert read_stack(write_npz(tmp_path, frames=frames, **GEOMETRY)).full_scale is None


@pytest.mark.parametrize(
    "arrays",
    [
        {"mask": IS_BAD},
        {"mask": 255 * ~IS_BAD},
        {"bad_pixels": IS_BAD},
        {"detector": {"pixel_mask": 4 * IS_BAD}},
        {"valid": ~IS_BAD[None]},
    ],
)
def test_mask_beside_frames_is_read_in_either_polarity(tmp_path, arrays):
    assert_array_equal(read_stack(write_hdf5(tmp_path, pattern=PATTERN, **arrays)).valid, ~IS_BAD)


def test_solid_mask_is_beam_stop_only_over_shadow(tmp_path):
    mask = np.pad(np.ones((14, 14), bool), 17)
    assert_array_equal(
        read_stack(write_npz(tmp_path, frames=PATTERN * ~mask, mask=mask)).valid, ~mask
    )
    with pytest.raises(InputError, match="`support=mask`"):
        read_stack(path := write_npz(tmp_path, frames=PATTERN, mask=mask))
    stack = read_stack(path, StackHints(support="mask"))
    assert stack.valid is None and (stack.geometry.support == mask).all()


def test_companion_files_describe_frames(tmp_path):
    write_directory(tmp_path, FRAMES, "tif")
    tifffile.imwrite(tmp_path / "Dark.tif", FRAMES[0] // 100)
    PIL.Image.fromarray(FRAMES[1] > 300).convert("RGB").save(tmp_path / "mask.png")
    for path in (tmp_path, tmp_path / "3.tif"):
        stack = read_stack(path, OPTICS)
        assert_array_equal(stack.frames[0], FRAMES)
        assert_array_equal(stack.dark_counts, FRAMES[0] // 100)
        assert_array_equal(stack.valid, FRAMES[1] > 300)
    np.save(tmp_path / "pattern.npy", PATTERN)
    np.save(tmp_path / "pattern_mask.npy", IS_BAD)
    assert_array_equal(read_stack(tmp_path / "pattern.npy").valid, ~IS_BAD)


def test_hints_override_detector_arrays(tmp_path):
    path = write_npz(tmp_path, frames=PATTERN, dark=5, saturation=900, valid=PATTERN > 0)
    np.save(valid := tmp_path / "good.npy", ~IS_BAD)
    stack = read_stack(path, StackHints(dark="0", saturation=4000, valid=valid))
    assert (stack.dark_counts, stack.saturation_counts) == (0, 4000)
    assert stack.geometry.is_dark_stated and (stack.valid != IS_BAD).all()
    assert not read_stack(write_npz(tmp_path, frames=PATTERN)).geometry.is_dark_stated


def test_dark_images_are_averaged_unless_one_for_each_frame(tmp_path):
    path, darks = write_npz(tmp_path, frames=FRAMES, offsets=FRAMES[0], **GEOMETRY), FRAMES // 100
    (directory := tmp_path / "darks").mkdir()
    np.save(tmp_path / "each.npy", darks)
    np.save(tmp_path / "levels.npy", np.arange(12))
    expected_darks = {
        write_directory(directory, darks[:5], "png"): darks[:5].mean(axis=0),
        directory / "2.png": darks[2],
        write_mat5(tmp_path, images=np.moveaxis(darks[:5], 0, 2)): darks[:5].mean(axis=0),
        tmp_path / "each.npy": darks,
        tmp_path / "levels.npy": np.arange(12)[:, None, None] + 0 * darks,
        Path("offsets"): FRAMES[0],
    }
    for dark, expected in expected_darks.items():
        assert_allclose(read_stack(path, StackHints(dark=dark)).dark_counts, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("hints", "message"),
    [
        ({"dark": "small.npy"}, r"small\.npy has shape \(20, 24\), but the frames"),
        ({"dark": "absent.tif"}, "does not exist"),
        ({"valid": "small.npy"}, r"valid pixels has shape \(20, 24\)"),
        ({"valid": "bad.npy"}, "invert it"),
        ({"channel": "red"}, "is grey"),
    ],
)
def test_read_stack_rejects_unsuitable_detector_hints(tmp_path, monkeypatch, hints, message):
    monkeypatch.chdir(tmp_path)
    np.save("small.npy", FRAMES[0])
    np.save("bad.npy", IS_BAD)
    with pytest.raises(InputError, match=message):
        read_stack(write_npz(tmp_path, frames=PATTERN), StackHints(**hints))


def test_amplitudes_are_squared_above_dark(tmp_path):
    hints = StackHints(data_type="amplitude", dark=10, saturation=110)
    stack = read_stack(write_npz(tmp_path, frames=np.sqrt(PATTERN) + 10), hints)
    assert_allclose(stack.frames[0, 0], PATTERN, atol=1e-9)
    assert stack.dark_counts == 0 and stack.saturation_counts == pytest.approx(1e4, rel=1e-3)


@pytest.mark.parametrize(
    ("suffix", "mode"),
    [("bmp", "L"), ("bmp", "P"), ("bmp", "RGB"), ("png", "RGBA"), ("png", "LA"), ("tif", "RGB")],
)
def test_grey_frames_are_read_from_any_image_mode(tmp_path, suffix, mode):
    frames = (FRAMES // 16).astype(np.uint8)
    write_directory(tmp_path, frames, suffix)
    for path in tmp_path.glob(f"*.{suffix}"):
        with PIL.Image.open(path) as image:
            converted = image.convert(mode)
        converted.save(path)
    assert_array_equal(read_stack(tmp_path, OPTICS).frames[0], frames)


def test_16_bit_colour_png_keeps_low_bytes(tmp_path):
    def create_chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    rows = b"".join(b"\0" + row.repeat(3).astype(">u2").tobytes() for row in PATTERN)
    header = b"IHDR" + struct.pack(">IIBBBBB", 48, 48, 16, 2, 0, 0, 0)
    chunks = map(create_chunk, (header, b"IDAT" + zlib.compress(rows), b"IEND"))
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))
    assert_array_equal(read_stack(tmp_path / "a.png").frames[0, 0], PATTERN)


@pytest.mark.parametrize("byte_order", "<>")
def test_16_bit_colour_lzw_tiff_keeps_low_bytes(tmp_path, byte_order):
    """Pillow compresses the samples as one grey image, three times as wide."""
    samples = PIL.Image.fromarray(PATTERN.repeat(3, axis=1).astype(f"{byte_order}u2").view("u1"))
    samples.save(path := tmp_path / "a.tif", compression="tiff_lzw")
    with tifffile.TiffFile(path) as file:
        [offset], [size] = file.pages.first.dataoffsets, file.pages.first.databytecounts
    strips = iter([path.read_bytes()[offset : offset + size]])
    layout = {"shape": (48, 48, 3), "dtype": "u2", "rowsperstrip": 48, "byteorder": byte_order}
    tifffile.imwrite(path, strips, photometric="rgb", compression="zlib", **layout)
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages.first.tags["Compression"].overwrite(5)
    assert_array_equal(read_stack(path).frames[0, 0], PATTERN)


@pytest.mark.parametrize(
    ("gains", "channel", "expected_index"),
    [((4, 3, 2), None, 1), ((0, 1, 4), None, 2), ((4, 3, 2), "blue", 2)],
)
def test_colour_frames_give_channel_of_light(tmp_path, gains, channel, expected_index):
    frames = FRAMES[..., None] * np.array(gains, np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", frames, photometric="rgb")
    (tmp_path / "leds.csv").write_text(TABLE)
    stack = read_stack(tmp_path / "a.tif", OPTICS.updated(channel=channel))
    assert_array_equal(stack.frames[0], frames[..., expected_index])


@pytest.mark.parametrize("gains", [(0.2, 1, 1, 0.3), (1, 0, 0, 1), (0.12, 0.02, 1, 0.12)])
def test_bayer_mosaic_is_detected_and_corrected(tmp_path, gains):
    stack = read_stack(write_npz(tmp_path, frames=create_mosaic(gains, 64), dark=64, **GEOMETRY))
    errors = stack.frames[0] - stack.dark_counts - SMOOTH
    assert errors.std() < 4 and np.abs(errors[-1].mean()) < 0.5
    assert stack.valid is None or stack.valid[:2, :2].ravel().tolist() == [g > 0.03 for g in gains]
    assert (stack.valid is None) == (min(gains) > 0.03)


def test_bayer_hints_select_sites_or_disable_correction(tmp_path):
    path = write_npz(tmp_path, frames=(mosaic := create_mosaic((1, 0.8, 0.8, 0.5))), **GEOMETRY)
    stack = read_stack(path, StackHints(bayer="RGGB", channel="blue"))
    assert np.abs(stack.frames[0] - 0.5 * SMOOTH).mean() < 0.005 * 0.5 * SMOOTH.mean()
    assert_array_equal(read_stack(path, StackHints(bayer="none")).frames[0], mosaic)
    with pytest.raises(InputError, match="pass `bayer`"):
        read_stack(path, StackHints(channel="blue"))
