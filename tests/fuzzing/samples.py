"""One small file of each format that labapp reads, and the commands that read it."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import PIL.Image
import scipy.io
import tifffile

from labapp import Bench, Plan, Run
from labapp.export import export
from models.denoisers.inference import SHIPPED_WEIGHTS as DENOISER_WEIGHTS
from models.sisprnet.weights import SHIPPED_WEIGHTS
from tests.importers.samples import FRAMES, GEOMETRY, TABLE, write_hdf5, write_mat73, write_npz

TESTS = Path(__file__).parents[1]
PROFILE = """name = "bench"
[optics]
wavelength_nm = 632.8
camera_pitch_um = 5.86
[slm]
settle_s = 0.1
[leds]
grid = [3, 4]
[microscope]
na = 0.1
magnification = 4
"""

# {} is the damaged file; a name in braces is an intact sample.
INFO, VERIFY, RECONSTRUCT = "info {}", "verify {}", "reconstruct {} --method ap"
EXPORT = ["export {} --out out.npz", "export {} --out out.tif", "export {} --out out.csv"]
ACQUIRE = "acquire --simulate --frame-px 128 --out out.h5"
IMAGES = ACQUIRE + " --images {}"
OPTICS = " --na 0.1 --pixel-um 2 --wavelength-nm 500"
STACK = RECONSTRUCT + OPTICS + " --leds {leds.csv}"
COMMANDS = {
    "released-dataset.h5": [INFO, VERIFY, RECONSTRUCT, *EXPORT],
    "cdp-dataset.h5": [INFO, VERIFY, RECONSTRUCT, *EXPORT],
    "fpm-dataset.h5": [INFO, VERIFY, RECONSTRUCT, EXPORT[0], "export {} --out out.hdf5"],
    "result.h5": [INFO, *EXPORT],
    "calibration.h5": [
        INFO,
        "reconstruct {released-dataset.h5} --method ap --calibration {}",
        ACQUIRE + " --count 1 --calibration {}",
    ],
    "weights.safetensors": ["reconstruct {released-dataset.h5} --weights {}"],
    "denoiser.safetensors": ["reconstruct {released-dataset.h5} --method lpr --denoiser {}"],
    "profile.toml": [
        ACQUIRE + " --count 1 --profile {}",
        "reconstruct {stack.npy} --modality fpm --profile {}",
    ],
    "leds.csv": ["reconstruct {stack.npy} --leds {}" + OPTICS],
    "stack.npy": [STACK, IMAGES],
    "stack.npz": [RECONSTRUCT],
    "stack.h5": [RECONSTRUCT],
    "version-5.mat": [RECONSTRUCT],
    "version-7.mat": [RECONSTRUCT],
    "version-7.3.mat": [RECONSTRUCT],
    "pattern.cxi": [RECONSTRUCT],
    "ptylab.hdf5": [RECONSTRUCT],
    "sisprnet.h5": [RECONSTRUCT],
    "imagej.tif": [STACK, IMAGES],
    "lzw.tif": [STACK, IMAGES],
    "image.png": [RECONSTRUCT, IMAGES],
    "image.bmp": [RECONSTRUCT, IMAGES],
    "image.jpg": [IMAGES],
}


def write_samples(directory: Path) -> dict[str, Path]:
    paths = {name: directory / name for name in COMMANDS}
    _write_own_files(paths)
    _write_arrays(paths, directory)
    _write_images(paths)
    return paths


def _write_own_files(paths):
    shutil.copy(TESTS / "formats/dataset-1.h5", paths["released-dataset.h5"])
    shutil.copy(TESTS / "formats/result-1.h5", paths["result.h5"])
    shutil.copy(TESTS / "formats/calibration-1.h5", paths["calibration.h5"])
    shutil.copy(SHIPPED_WEIGHTS["fashion-mnist"], paths["weights.safetensors"])
    shutil.copy(DENOISER_WEIGHTS, paths["denoiser.safetensors"])
    paths["profile.toml"].write_text(PROFILE)
    paths["leds.csv"].write_text(TABLE)
    plans = {
        "cdp-dataset.h5": Plan(mode="cdp", count=1, masks=2, frame_px=128),
        "fpm-dataset.h5": Plan(
            mode="fpm", illumination={"layout": "grid", "size": 3}, frame_px=128
        ),
    }
    for name, plan in plans.items():
        with Bench(simulate=True, calibration="none") as bench:
            Run(bench, plan, paths[name]).execute()
    export(paths["released-dataset.h5"], paths["sisprnet.h5"])


def _write_arrays(paths, directory):
    fpm, cdp = {"frames": FRAMES, **GEOMETRY}, {"frames": FRAMES[:2], "masks": 1j ** FRAMES[:2]}
    np.save(paths["stack.npy"], FRAMES)
    write_npz(directory, **fpm)
    write_hdf5(directory, **cdp)
    write_mat73(directory, **fpm).rename(paths["version-7.3.mat"])
    scipy.io.savemat(paths["version-5.mat"], GEOMETRY | fpm)
    scipy.io.savemat(paths["version-7.mat"], cdp, do_compression=True)
    shutil.copy(TESTS / "importers/ptylab-sample.hdf5", paths["ptylab.hdf5"])
    with h5py.File(paths["pattern.cxi"], "w") as file:
        file.attrs["program"] = "a variable-length string"
        detector = file.create_group("entry_1/instrument_1/detector_1")
        detector.create_dataset("data", data=FRAMES[0], chunks=(5, 8), compression="gzip")
        detector["mask"] = np.zeros(FRAMES.shape[1:], np.uint32)
        file["entry_1/data_1/data"] = h5py.SoftLink(f"{detector.name}/data")


def _write_images(paths):
    tifffile.imwrite(paths["imagej.tif"], FRAMES, imagej=True)
    first, *others = map(PIL.Image.fromarray, FRAMES)
    first.save(paths["lzw.tif"], save_all=True, append_images=others, compression="tiff_lzw")
    for name in ("image.png", "image.bmp", "image.jpg"):
        PIL.Image.fromarray((FRAMES[0] // 16).astype(np.uint8)).save(paths[name])
