"""Recomputes the checksums of a dataset whose frames a test has edited."""

import h5py

from labapp.storage.layout import CHECKSUM, FRAME_ARRAYS, compute_checksum


def update_checksums(path):
    with h5py.File(path, "r+") as file:
        names = [name for name in FRAME_ARRAYS if name in file]
        for index in range(len(file[CHECKSUM])):
            file[CHECKSUM][index] = compute_checksum(
                {name: file[name][index : index + 1] for name in names}
            )
