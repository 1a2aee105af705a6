"""A small stack, and writers for each container format."""

import h5py
import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter

from labapp.importers.hints import StackHints

FRAMES = np.random.default_rng(0).integers(1, 4000, (12, 20, 24), dtype=np.uint16)
LED_NA = 0.04 * (np.indices((3, 4)).reshape(2, -1).T - 1)
GEOMETRY = {"led_na": LED_NA, "wavelength_m": 5e-7, "na": 0.1, "pixel_m": 2e-6}
OPTICS = StackHints(wavelength_nm=500, na=0.1, pixel_um=2)
TABLE = "frame,na_row,na_col\n" + "".join(
    f"{number},{row:.3f},{column:.3f}\n" for number, (row, column) in enumerate(LED_NA, 1)
)


def assert_equals_sample(stack):
    assert_array_equal(stack.frames[0], FRAMES)
    assert_allclose(stack.geometry.led_na, LED_NA, atol=1e-9)
    geometry = stack.geometry
    assert_allclose([geometry.wavelength_m, geometry.na, geometry.pixel_m], [5e-7, 0.1, 2e-6])


def simulate_pattern(seed=0, side_px=14, shape=(48, 48), peak_counts=50_000):
    """Return the centred diffraction pattern of a random object, as counts with shot noise."""
    generator = np.random.default_rng(seed)
    image = gaussian_filter(generator.random((side_px, side_px)), 1) ** 4
    intensity = np.abs(np.fft.fftshift(np.fft.fft2(image, shape))) ** 2
    return np.random.default_rng(peak_counts).poisson(peak_counts * intensity / intensity.max())


def write_npz(directory, **arrays):
    np.savez(directory / "stack.npz", **arrays)
    return directory / "stack.npz"


def write_mat5(directory, **arrays):
    scipy.io.savemat(directory / "stack.mat", arrays)
    return directory / "stack.mat"


def write_mat73(directory, **arrays):
    """HDF5 after MATLAB's header: axes reversed, complex numbers as records, logicals as bytes."""
    with h5py.File(directory / "stack.mat", "w", userblock_size=512) as file:
        for name, value in arrays.items():
            _write_matlab_node(file, name, value)
    with (directory / "stack.mat").open("r+b") as raw:
        raw.write(b"MATLAB 7.3 MAT-file")
    return directory / "stack.mat"


def _write_matlab_node(file, name, value):
    """A struct is a group, and a cell holds references into the group `#refs#`."""
    if isinstance(value, dict):
        for field, member in value.items():
            _write_matlab_node(file, f"{name}/{field}", member)
        return file[name]
    array = np.atleast_2d(value).T
    if array.dtype == object:
        names = (f"#refs#/{name.replace('/', '_')}{-index}" for index in range(array.size))
        nodes = [_write_matlab_node(file, *item) for item in zip(names, array.flat, strict=True)]
        array = np.array([node.ref for node in nodes], h5py.ref_dtype).reshape(array.shape)
    elif array.dtype.kind == "c":
        array = np.rec.fromarrays([array.real, array.imag], names="real,imag")
    file[name] = array.astype(np.uint8) if array.dtype == bool else array
    file[name].attrs["MATLAB_class"] = np.bytes_("cell" if array.dtype == object else "double")
    return file[name]


def write_hdf5(directory, **arrays):
    """A dictionary becomes a group."""

    def write_group(group, members):
        for name, value in members.items():
            if isinstance(value, dict):
                write_group(group.create_group(name), value)
            else:
                group[name] = value

    with h5py.File(directory / "stack.h5", "w") as file:
        write_group(file, arrays)
    return directory / "stack.h5"


parametrize_containers = pytest.mark.parametrize(
    "write", [write_npz, write_mat5, write_mat73, write_hdf5]
)
