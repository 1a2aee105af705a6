"""The file that PtyLab reads in its FPM mode."""

from labapp import __version__
from labapp.export.source import ExportSource
from labapp.importers.acquired import read_fpm_dataset
from labapp.storage.atomic_write import OutputFile, create_hdf5
from labapp.storage.layout import LED_DISTANCE_M
from models.common.errors import InputError
from models.common.progress import Progress
from models.lpr.fpm.frames import compute_intensities
from models.optics.microscope import compute_led_tangents

_BAND_ROWS = 64


def write_file(source: ExportSource, output: OutputFile) -> None:
    """Write intensities corrected for dark frames and exposures, which PtyLab does not model."""
    dataset = source.require_dataset("fpm", "PtyLab's layout")
    if len(dataset.header.plan.colours) > 1:
        raise InputError(f"PtyLab's layout has one wavelength; export {source.path} as .npz.")
    measurement, microscope = read_fpm_dataset(dataset), dataset.header.profile.microscope
    distance_m, shape = dataset[LED_DISTANCE_M][:].item(), measurement.frames.shape[1:]
    with output.write(4 * measurement.frames.size) as path, create_hdf5(path) as file:
        # `labapp` distinguishes this file from those of 0.1.0, whose `encoder` is negated.
        file.attrs.update(simulated=source.simulated, labapp=__version__)
        file.update(
            # PtyLab negates `encoder`, but also mirrors its spectrum.
            encoder=distance_m * compute_led_tangents(measurement.geometry.oriented_led_na),
            wavelength=measurement.geometry.wavelength_m,
            dxd=microscope.camera_pitch_um * 1e-6,
            magnification=microscope.magnification,
            zled=distance_m,
            NA=microscope.na,
        )
        frames = file.create_dataset("ptychogram", shape, "f4")
        for top in range(0, shape[1], _BAND_ROWS):
            band = slice(top, min(top + _BAND_ROWS, shape[1]))
            frames[:, band] = compute_intensities(measurement, (band, slice(None)))
            source.on_progress(Progress("exporting frames", band.stop, shape[1]))
