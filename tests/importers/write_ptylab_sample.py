"""Writes ptylab-sample.hdf5 with PtyLab 0.3.7's own forward model. Run it where that is installed.

The sample holds the frames of a known object, and that object's phase as `true_phase`. PtyLab
initialises its spectrum from the image, so that step fixes its convention for the object.
"""

from pathlib import Path

import h5py
import numpy as np
import PtyLab
from PtyLab.Operators.Operators import object2detector
from PtyLab.utils.utils import fft2c, ifft2c
from scipy.ndimage import gaussian_filter

path = Path(__file__).with_name("ptylab-sample.hdf5")
wavelength_m, pixel_m, distance_m, frame_px = 5e-7, 2e-6, 0.08, 32
# PtyLab rounds each LED to a whole sample of the spectrum; these lie exactly on one.
sines = 5 * wavelength_m / (frame_px * pixel_m) * (np.indices((5, 5)).reshape(2, -1).T - 2)
encoder = distance_m * sines / np.sqrt(1 - (sines**2).sum(axis=1, keepdims=True))
with h5py.File(path, "w") as file:
    file.update(ptychogram=np.ones((25, frame_px, frame_px), "f4"), encoder=encoder, NA=0.1)
    file.update(wavelength=wavelength_m, dxd=4 * pixel_m, magnification=4.0, zled=distance_m)

_, state, params, *_ = PtyLab.easyInitialize(path, PtyLab.Engines.qNewton, "FPM", dummyMonitor=True)
state.initialProbe, state.initialObject = "circ", "upsampled"
state.initializeObjectProbe()
noise = np.random.default_rng(0).normal(size=(state.No, state.No))
phase = gaussian_filter(noise, 0.6 * state.No / frame_px, mode="wrap")
phase *= 0.3 / phase.std()
spectrum = ifft2c(np.exp(1j * phase))
assert np.allclose(fft2c(spectrum), np.exp(1j * phase))  # how PtyLab displays its object
with h5py.File(path, "r+") as file:
    for index, (row, column) in enumerate(state.positions):
        state.esw = spectrum[row : row + frame_px, column : column + frame_px] * state.probe
        file["ptychogram"][index] = np.abs(object2detector(state.esw, params, state)[1]) ** 2
    file["true_phase"] = phase.astype("f4")
