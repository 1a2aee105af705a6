import numpy as np
import PIL.Image
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

from labapp.importers.hints import StackHints
from labapp.importers.reader import read_stack
from models.measurement import CdiGeometry, CdpGeometry
from models.optics.microscope import Microscope
from tests.importers.samples import (
    FRAMES,
    GEOMETRY,
    LED_NA,
    OPTICS,
    TABLE,
    assert_equals_sample,
    parametrize_containers,
    write_hdf5,
    write_mat5,
    write_npz,
)


@parametrize_containers
def test_read_stack_reads_fpm_geometry(tmp_path, write):
    exposure = np.arange(1.0, 13)
    stack = read_stack(write(tmp_path, frames=FRAMES, exposure=exposure, dark=2, **GEOMETRY))
    assert_equals_sample(stack)
    assert_array_equal(stack.exposure, exposure)
    assert stack.dark_counts == 2


@parametrize_containers
def test_read_stack_reads_cdp_masks(tmp_path, write):
    masks = np.exp(1j * FRAMES.astype(float))
    stack = read_stack(write(tmp_path, frames=FRAMES, masks=masks))
    assert isinstance(stack.geometry, CdpGeometry)
    assert_array_equal(stack.frames[0], FRAMES)
    assert_array_equal(stack.geometry.masks, masks)


@pytest.mark.parametrize(("frames", "masks"), [(FRAMES[0], FRAMES[:1]), (FRAMES[:1], FRAMES[0])])
def test_read_stack_accepts_single_cdp_frame(tmp_path, frames, masks):
    stack = read_stack(write_npz(tmp_path, frames=frames, masks=1j * masks))
    assert stack.frames[0].shape == stack.geometry.masks.shape == (1, 20, 24)


@parametrize_containers
def test_read_stack_reads_cdi_support(tmp_path, write):
    stack = read_stack(write(tmp_path, frames=FRAMES[0], support=FRAMES[1] > 2000))
    assert isinstance(stack.geometry, CdiGeometry)
    assert_array_equal(stack.frames[0], FRAMES[:1])
    assert_array_equal(stack.geometry.support, FRAMES[1] > 2000)


def test_read_stack_reads_support_from_image(tmp_path):
    support = FRAMES[1] > 2000
    PIL.Image.fromarray(support).save(tmp_path / "support.png")
    tifffile.imwrite(tmp_path / "pattern.tif", FRAMES[0])
    stack = read_stack(tmp_path / "pattern.tif", StackHints(support=tmp_path / "support.png"))
    assert_array_equal(stack.geometry.support != 0, support)


def test_read_stack_reads_cxi_bad_pixels(tmp_path):
    mask = np.zeros((20, 24), np.uint32)
    mask[3, 4], mask[5, 6] = 0x8, 0x10000  # dead; inside the support
    arrays = {"entry_1/data_1/data": FRAMES[0], "entry_1/instrument_1/detector_1/mask": mask}
    stack = read_stack(write_hdf5(tmp_path, **arrays).rename(tmp_path / "scan.CXI"))
    assert np.argwhere(~stack.valid).tolist() == [[3, 4]]


def test_directory_sorts_naturally_and_ignores_case(tmp_path):
    for number, frame in enumerate(FRAMES, 1):
        tifffile.imwrite(
            tmp_path / (f"Img{number}.TIF" if number % 2 else f"img{number}.tiff"), frame
        )
    (tmp_path / "._img1.tif").write_bytes(b"macOS metadata")
    (tmp_path / "LEDs.CSV").write_text(TABLE)
    assert_equals_sample(read_stack(tmp_path, OPTICS))


@pytest.mark.parametrize("compression", [None, "tiff_lzw", "tiff_adobe_deflate", "packbits"])
def test_read_stack_reads_tiff_pages(tmp_path, compression):
    first, *rest = map(PIL.Image.fromarray, FRAMES)
    first.save(tmp_path / "a.tif", save_all=True, append_images=rest, compression=compression)
    (tmp_path / "a_leds.csv").write_text(TABLE)
    assert_equals_sample(read_stack(tmp_path / "a.tif", OPTICS))


def test_read_stack_reads_big_endian_imagej_stack(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", FRAMES, imagej=True, byteorder=">")
    (tmp_path / "leds.csv").write_text(TABLE)
    assert_equals_sample(read_stack(tmp_path / "a.tif", OPTICS))


def test_read_stack_infers_frame_axis_from_led_count(tmp_path):
    (tmp_path / "leds.csv").write_text(TABLE)
    np.save(tmp_path / "stack.npy", np.moveaxis(FRAMES, 0, 2))
    assert_equals_sample(read_stack(tmp_path / "stack.npy", OPTICS))
    assert_equals_sample(read_stack(write_mat5(tmp_path, images=np.moveaxis(FRAMES, 0, 2)), OPTICS))


def test_read_stack_reads_ptylab_layout(tmp_path):
    encoder = 0.06 * LED_NA / np.sqrt(1 - (LED_NA**2).sum(axis=1, keepdims=True))
    optics = {"wavelength": 5e-7, "dxd": 8e-6, "magnification": 4, "zled": 0.06, "NA": 0.1}
    stack = read_stack(write_hdf5(tmp_path, ptychogram=FRAMES, encoder=encoder, **optics))
    assert_equals_sample(stack)
    assert stack.geometry.led_distance_m == 0.06


def test_read_stack_prefers_hints_then_file_then_profile(tmp_path):
    path = write_npz(tmp_path, frames=FRAMES, wavelength_m=7e-7, na=0.05)
    hints = StackHints(
        modality="fpm",
        na=0.11,
        profile_microscope=Microscope(),
        profile_led_positions_mm=np.insert(LED_NA * 80, 2, 80, axis=1).tolist(),
    )
    stack = read_stack(path, hints)
    assert (stack.geometry.na, stack.geometry.wavelength_m, stack.geometry.pixel_m) == (
        0.11,
        7e-7,
        Microscope().pixel_m,
    )
    assert_allclose(stack.geometry.led_na, LED_NA, atol=1e-3)
    assert stack.geometry.led_distance_m == 0.08


def test_read_stack_reads_published_files(outside_data):
    blood = read_stack(
        outside_data / "fpm-blood/bloodsmear_red.mat", StackHints(na=0.1, pixel_um=1.845)
    )
    assert (blood.frames[0].shape, blood.geometry.wavelength_m) == ((225, 128, 128), 630e-9)
    rings = read_stack(outside_data / "fpm-ring-usaf/frames", OPTICS)
    is_bright = rings.frames[0].mean(axis=(1, 2)) > 50
    assert_array_equal(is_bright, np.linalg.norm(rings.geometry.led_na, axis=1) < 0.1)
    assert rings.full_scale == 255
    assert read_stack(outside_data / "cdi/planar_data.tif").frames[0].shape == (1, 1024, 1024)
    assert read_stack(outside_data / "cdi/minimal.cxi").frames[0].shape == (1, 50, 100)


@pytest.mark.parametrize("pattern", ["led_{}_{}", "x{}y{}", "led-{}-{}", "na_{:+.2f}_{:+.2f}"])
def test_directory_sorts_signed_numbers_numerically(tmp_path, pattern):
    for index, frame in enumerate(FRAMES):
        name = pattern.format(index // 4 - 1, index % 4 - 2)
        tifffile.imwrite(tmp_path / f"{name}.tif", frame)
    (tmp_path / "leds.csv").write_text(TABLE)
    assert_equals_sample(read_stack(tmp_path, OPTICS))


def test_directory_keeps_hyphens_as_separators_and_counts_skipped_images(tmp_path, caplog):
    for index, frame in enumerate(FRAMES):
        tifffile.imwrite(tmp_path / f"2026-01-05-{index}.tif", frame)
    PIL.Image.fromarray(FRAMES[0]).save(tmp_path / "preview.png")
    (tmp_path / "leds.csv").write_text(TABLE)
    assert_equals_sample(read_stack(tmp_path, OPTICS))
    assert "skipped 1 in" in caplog.text and "preview.png" in caplog.text


@pytest.mark.parametrize(
    "arrays", [GEOMETRY, {"masks": 1j * FRAMES}, {"support": FRAMES[1] > 2000}]
)
def test_read_stack_reads_detector_arrays_in_every_modality(tmp_path, arrays):
    detector = {"dark": FRAMES[2] // 100, "valid": FRAMES[3] > 500, "saturation": 3000}
    stack = read_stack(write_npz(tmp_path, frames=FRAMES, **arrays, **detector))
    assert_array_equal(stack.dark_counts, detector["dark"])
    assert_array_equal(stack.valid, detector["valid"])
    assert stack.saturation_counts == 3000 and not stack.simulated
