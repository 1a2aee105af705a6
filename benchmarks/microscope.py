"""Colour FPM and DPC on the simulated microscope, against its ground truth.

The simulator renders frames with `FpmImager`, whose optical model the solvers share, and DPC's
iterations call it too. Outside that model are the LEDs' errors of position and brightness, stray
light and the sensor's noise. Each seed is a bench with other aberrations and another sample. The
array is aligned in `dpc`, misaligned in `colour`, and misaligned and calibrated
in `dpc-calibrated`.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy.ndimage import zoom

import labapp
from drivers.camera import Roi
from drivers.simulated.microscope import MicroscopeScene
from labapp.reconstruction.adjustment import MicroscopeResult
from models.common.metrics import compute_psnr_db, remove_global_phase
from models.lpr.colour import balance_white, estimate_offset_px
from models.optics.propagation import shift_field

FRAME_PX, BORDER_PX = 128, 8
DPC_MICROSCOPES = {
    "2x, NA 0.1": {},
    "4x, NA 0.16": {"na": 0.16, "magnification": 4},
    "10x, NA 0.25": {"na": 0.25, "magnification": 10},
}


def crop_border(image: np.ndarray, upsampling: int) -> np.ndarray:
    border = BORDER_PX * upsampling
    return image[border:-border, border:-border]


def compute_phase_error(phase: np.ndarray, truth: torch.Tensor, upsampling: int) -> float:
    """Return the RMS error in radians, without the piston."""
    phase, expected = (crop_border(image, upsampling) for image in (phase, truth.angle().numpy()))
    return float((remove_global_phase(phase, expected) - expected).std())


def acquire_result(bench: labapp.Bench, plan: labapp.Plan, directory: Path):
    """Return the result with default settings, the summary, and the processor seconds."""
    dataset, out = directory / "dataset.h5", directory / "result.h5"
    labapp.Run(bench, plan, dataset, overwrite=True).execute()
    started_s = time.process_time()
    summary = labapp.reconstruct(dataset, out, overwrite=True)
    return MicroscopeResult.read(out), summary, time.process_time() - started_s


def measure_colour(seed: int, led_size: int, directory: Path, images: Path | None) -> None:
    illumination = {"layout": "grid", "size": led_size}
    plan = labapp.Plan(
        mode="fpm", colours="red,green,blue", illumination=illumination, frame_px=FRAME_PX
    )
    with labapp.Bench(simulate=True, flaws=seed, calibration="none") as bench:
        result, summary, seconds = acquire_result(bench, plan, directory)
    scene, roi = bench.simulation.microscope, Roi.around(bench.profile.camera.axis_px, FRAME_PX)
    field, upsampling = result.field, summary["settings"]["upsampling"]
    truths = [scene.get_ground_truth(roi, upsampling, m * 1e9) for m in field.wavelengths_m]
    offsets_px = np.array(
        [estimate_offset_px(*pair, upsampling) for pair in zip(field.fields, truths, strict=True)]
    )
    common_px = offsets_px[field.reference_index]  # One shift aligns all colours with the truth.
    aligned = torch.stack([shift_field(one, -common_px * upsampling) for one in field.fields])
    for index, channel in enumerate(summary["settings"]["colours"]):
        error = crop_border((aligned[index].abs() - truths[index].abs()).numpy(), upsampling)
        phase_rad = compute_phase_error(aligned[index].angle().numpy(), truths[index], upsampling)
        true_defocus_m = scene.get_pupil(channel["wavelength_m"] * 1e9).defocus_m
        print(
            f"  {channel['colour']:5} amplitude {np.sqrt(np.mean(error**2)):.3f} RMS, "
            f"mean {error.mean():+.3f}; phase {phase_rad:.3f} rad RMS of "
            f"{truths[index].angle().std():.3f}; defocus {channel['defocus_m'] * 1e6:+.1f} um, "
            f"true {true_defocus_m * 1e6:+.1f}; offset {np.hypot(*channel['offset_px']):.2f} px, "
            f"{np.hypot(*offsets_px[index] - common_px):.2f} left"
        )
    with labapp.Dataset(directory / "dataset.h5") as dataset:
        axial = np.sqrt(dataset["frames"][:: led_size**2].astype(np.float32))
    enlarged = torch.from_numpy(zoom(axial, (1, upsampling, upsampling), order=1))
    candidates = balance_white(enlarged, upsampling) + 0j, aligned, torch.stack(truths)
    pictures = [replace(field, fields=one).create_arrays()["colour"] for one in candidates]
    raw, merged, truth = (crop_border(picture, upsampling).astype(float) for picture in pictures)
    print(
        f"seed {seed}: sRGB {compute_psnr_db(merged, truth, 255):.1f} dB, three axial frames "
        f"{compute_psnr_db(raw, truth, 255):.1f} dB; {summary['verdict']}; {seconds:.1f} s"
    )
    if images:
        Image.fromarray(np.hstack(pictures)).save(images / f"colour-{seed}.png")


def measure_dpc(name: str, seed: int, directory: Path, images: Path | None) -> None:
    """A flawed bench's array is misaligned, and is calibrated first; the others' is aligned."""
    is_flawed = name not in DPC_MICROSCOPES
    array = {"grid": (5, 5)} if is_flawed else {}
    profile = labapp.Profile(microscope=DPC_MICROSCOPES.get(name, {}), leds=array)
    plan, previews, times_s = labapp.Plan(mode="dpc", frame_px=FRAME_PX), [], []
    live = labapp.LiveDpc(plan)

    def collect_preview(progress) -> None:
        if progress.preview.phase is not None:
            previews.append(progress.preview)
            times_s.append(time.process_time())
        if len(previews) == 4:
            live.cancel()

    with labapp.Bench(
        profile, True, flaws=seed if is_flawed else None, calibration="none"
    ) as bench:
        if is_flawed:
            labapp.CalibrationRun(bench, steps=["leds"], remember=False).execute()
        else:
            leds, axis_px = bench.leds, profile.camera.axis_px
            parts = profile.microscope, leds.positions_mm, leds.get_active_leds, axis_px
            bench.simulation.microscope = MicroscopeScene(*parts, seed)
        live.execute(bench, collect_preview)
        result, summary, seconds = acquire_result(bench, plan, directory)
    scene = bench.simulation.microscope
    truth = scene.get_ground_truth(previews[-1].region, 2)
    phases = previews[-1].phase, result.arrays["phase"]
    live_rad, stored_rad = (compute_phase_error(phase, truth, 2) for phase in phases)
    defocus_um = 1e6 * np.array(
        [previews[-1].defocus_m, summary["settings"]["defocus_m"], scene.pupil.defocus_m]
    )
    print(
        f"{name}, seed {seed}: phase live {live_rad:.3f}, stored {stored_rad:.3f} rad RMS of "
        f"{truth.angle().std():.3f}; defocus live, stored, true {defocus_um.round(1)} um; "
        f"{summary['verdict']}; live {1e3 * np.diff(times_s).min():.0f} ms, stored {seconds:.1f} s"
    )
    if images:
        panels = np.hstack([image - image.mean() for image in (*phases, truth.angle().numpy())])
        grey = np.uint8(255 * ((panels + 0.6) / 1.4).clip(0, 1))
        Image.fromarray(grey).save(images / f"dpc-{name.split(',')[0]}-{seed}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["colour", "dpc", "dpc-calibrated"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103])
    parser.add_argument("--led-size", type=int, default=7, help="odd; LEDs along a side, in colour")
    parser.add_argument("--images", type=Path, help="a directory for pictures beside the truth")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        for seed in options.seeds:
            if options.mode == "colour":
                measure_colour(seed, options.led_size, Path(directory), options.images)
            else:
                for name in DPC_MICROSCOPES if options.mode == "dpc" else ["calibrated"]:
                    measure_dpc(name, seed, Path(directory), options.images)


if __name__ == "__main__":
    main()
