"""Result files of a given field, as FPM writes them."""

from labapp.storage.atomic_write import OutputFile
from labapp.storage.results import create_result_file

PIXEL_M, WAVELENGTH_M = 1e-6, 0.6e-6


def write_microscope_result(path, field):
    settings = {"modality": "fpm", "pixel_m": PIXEL_M, "upsampling": 3, "defocus_m": 0.0}
    attributes = {"settings": settings, "wavelength_m": WAVELENGTH_M, "simulated": True}
    with create_result_file(OutputFile(path), 1, attributes) as write_row:
        write_row(
            0, {"amplitude": field.abs(), "phase": field.angle(), "misfit": 0.1, "fits": True}
        )
    return path
