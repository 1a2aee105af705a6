"""Each feature's job, through the API, the command line and the window.

A job reads what earlier jobs of its size left in their common directory, and writes to `out`.
`run_window` returns the time at which the work began; `run_baseline` does only the job's I/O.
"""

import shutil
import time
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import labapp

if TYPE_CHECKING:
    from PyQt6.QtWidgets import QPushButton

    from labapp.gui.window import Window


class Job:
    sizes: ClassVar[tuple[int, ...]] = (100, 1000)
    unit, suffix, flaws = "frames", ".h5", None

    def __init__(self, size: int, out: Path) -> None:
        self.size, self.out = size, out
        self.dataset = out.with_name(f"Acquire-{size}.h5")

    def prepare_input(self, data: Path) -> None:
        """Create an input that no earlier job writes."""

    def run_in_datasets_tab(
        self, window: "Window", button: "QPushButton", final_text: str
    ) -> float:
        from benchmarks.clicks import click_button, wait_until

        window.select_tab("datasets")
        tab = window.datasets
        tab.open_file(self.dataset)
        wait_until(window, lambda: tab.views.reconstruction.image_item.image is not None)
        start_time = click_button(window, button)
        wait_until(window, lambda: final_text in tab.job.status_label.text())
        return start_time


class Acquire(Job):
    def list_arguments(self) -> list[object]:
        return ["acquire", "--simulate", "--images", "fashion-mnist:test", "--count", self.size]

    def run_api(self) -> None:
        with labapp.Bench(simulate=True) as bench:
            plan = labapp.Plan(images="fashion-mnist:test", count=self.size)
            labapp.Run(bench, plan, self.out).execute()

    def run_window(self, window: "Window") -> float:
        from benchmarks.clicks import start_run, wait_until

        start_time = start_run(window, self.out, self.size)
        wait_until(window, lambda: not window.controller.busy_reason)
        return start_time


class Verify(Job):
    suffix = ""

    def list_arguments(self) -> list[object]:
        return ["verify", self.dataset]

    def run_api(self) -> None:
        with labapp.Dataset(self.dataset) as dataset:
            assert not dataset.verify_checksums()

    def run_baseline(self) -> None:
        with self.dataset.open("rb") as file:
            while block := file.read(2**20):
                zlib.crc32(block)


class Reconstruct(Job):
    def list_arguments(self) -> list[object]:
        return ["reconstruct", self.dataset]

    def run_api(self) -> None:
        labapp.reconstruct(self.dataset, self.out)

    def run_window(self, window: "Window") -> float:
        return self.run_in_datasets_tab(window, window.datasets.job.start_button, "Reconstructed")


class Export(Job):
    suffix = ".tif"

    def list_arguments(self) -> list[object]:
        return ["export", self.dataset]

    def run_api(self) -> None:
        labapp.export.export(self.dataset, self.out)

    def run_window(self, window: "Window") -> float:
        return self.run_in_datasets_tab(window, window.datasets.export_button, "Exported")

    def run_baseline(self) -> None:
        from labapp.storage.atomic_write import OutputFile

        with OutputFile(self.out, overwrite=True).write() as temporary_path:
            shutil.copyfile(self.dataset, temporary_path)


class Train(Job):
    suffix, steps = ".safetensors", 30

    def list_arguments(self) -> list[object]:
        return ["train", "--dataset", self.dataset, "--steps", self.steps]

    def run_api(self) -> None:
        recipe = {"steps": self.steps}
        labapp.train(labapp.TrainingJob(out=self.out, dataset=self.dataset, recipe=recipe))

    def run_window(self, window: "Window") -> float:
        from benchmarks.clicks import click_button, wait_until

        window.select_tab("train")
        tab = window.train
        tab.source.select_key("dataset")
        tab.dataset.edit.setText(str(self.dataset))
        tab.steps.setValue(self.steps)
        tab.output_field.edit.setText(str(self.out))
        start_time = click_button(window, tab.job.start_button)
        wait_until(window, lambda: "Saved in" in tab.job.status_label.text())
        return start_time


class Calibrate(Job):
    sizes, unit, flaws = (1,), "bench", 201

    def list_arguments(self) -> list[object]:
        return ["calibrate", "--simulate", "--flaws", self.flaws]

    def run_api(self) -> None:
        with labapp.Bench(simulate=True, flaws=self.flaws) as bench:
            labapp.CalibrationRun(bench, self.out).execute()

    def run_window(self, window: "Window") -> float:
        from benchmarks.clicks import click_button, wait_until
        from labapp.gui import saved_settings

        saved_settings.save_setting("window/folder", str(self.out.parent))
        window.select_tab("calibrate")
        start_time = click_button(window, window.calibrate.job.start_button)
        wait_until(window, lambda: not window.controller.busy_reason)
        return start_time


class AcquireFpm(Job):
    sizes, unit = (25, 225), "LEDs"

    def list_arguments(self) -> list[object]:
        layout = "--led-layout", "grid", "--led-size", round(self.size**0.5)
        return ["acquire", "--simulate", "--mode", "fpm", *layout]

    def run_api(self) -> None:
        illumination = {"layout": "grid", "size": round(self.size**0.5)}
        with labapp.Bench(simulate=True) as bench:
            labapp.Run(
                bench, labapp.Plan(mode="fpm", illumination=illumination), self.out
            ).execute()


class ReconstructFpm(Job):
    sizes, unit = AcquireFpm.sizes, AcquireFpm.unit

    @property
    def stack(self) -> Path:
        return self.out.with_name(f"AcquireFpm-{self.size}.h5")

    def list_arguments(self) -> list[object]:
        return ["reconstruct", self.stack]

    def run_api(self) -> None:
        labapp.reconstruct(self.stack, self.out)

    def run_window(self, window: "Window") -> float:
        from benchmarks.clicks import wait_until

        window.select_tab("fpm")
        start_time = time.perf_counter()
        window.fpm.reconstruct_file(self.stack)
        wait_until(window, lambda: "residual" in window.fpm.result.fit_label.text())
        return start_time


class ReconstructCdp(Job):
    sizes, unit = (276_705, 2_766_240), "pixels"

    @property
    def stack(self) -> Path:
        return self.out.with_name(f"cdp-{self.size}.npz")

    def prepare_input(self, data: Path) -> None:
        import numpy as np

        from benchmarks.lpr_simulation import PHOTOGRAPH, read_grey, simulate_cdp

        shape = (429, 645) if self.size == min(self.sizes) else None
        measurement = simulate_cdp(read_grey(data / PHOTOGRAPH, shape), 5, 15)
        np.savez(self.stack, frames=measurement.frames[0], masks=measurement.geometry.masks)

    def list_arguments(self) -> list[object]:
        return ["reconstruct", self.stack, "--real"]

    def run_api(self) -> None:
        labapp.reconstruct(self.stack, self.out, real=True)


JOBS = {job.__name__: job for job in Job.__subclasses__()}
