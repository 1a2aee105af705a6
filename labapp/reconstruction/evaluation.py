"""Scoring methods side by side, on the same frames."""

import csv
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from labapp.images import list_source_paths, open_images
from labapp.reconstruction.files import list_model_files
from labapp.reconstruction.reconstructor import FilePath
from labapp.reconstruction.scoring import ScoreAccumulator, align_phase
from labapp.storage.atomic_write import OutputFile
from labapp.storage.calibrations import read_usable_calibration
from labapp.storage.labelled_frames import LabelledFrames, open_labelled_frames
from labapp.storage.paths import is_same_file
from models.common.errors import InputError
from models.common.progress import ProgressCallback, ignore_progress
from models.measurement import Array
from models.networks import get_weights_method, load_card
from models.operators.decimated import WINDOW_FRACTION
from models.optics.geometry import MAX_FRAME_PX
from models.options import METHODS_BY_OPTION, SolverOptions
from models.sisprnet.card import ModelCard
from models.sisprnet.training.samples import FrameSimulator
from models.solve import resolve_options

REFERENCE_IMAGES, REFERENCE_COUNT = "fashion-mnist:test", 1000
EXAMPLE_COUNT = 3
COLUMNS = (
    "method objects psnr_db ssim mae_rad amplitude_psnr_db misfit not_fitting median_ms "
    "global_phase_removed simulated"
)


@dataclass(frozen=True)
class Evaluation:
    """The scores. They can be shown before `save_files`, so that a failed write loses nothing."""

    title: str
    scores: list[ScoreAccumulator]
    examples: dict[str, list[Array]]
    table: OutputFile | None
    figure: OutputFile | None

    @property
    def summaries(self) -> list[dict[str, Any]]:
        """One for each method."""
        return [scores.get_summary() for scores in self.scores]

    def save_files(self) -> None:
        """Write the table and the figure; the failure of one does not prevent the other."""
        try:
            if self.table:
                with (
                    self.table.write() as path,
                    path.open("w", encoding="utf-8", newline="") as file,
                ):
                    writer = csv.DictWriter(
                        file, list_columns(self.summaries), extrasaction="ignore"
                    )
                    writer.writeheader()
                    writer.writerows(self.summaries)
        finally:
            if self.figure:
                from labapp.export.figures import create_comparison, save_figure  # slow to import

                psnr_db = {s.options.title: [row["psnr_db"] for row in s.rows] for s in self.scores}
                save_figure(create_comparison(self.examples, psnr_db, self.title), self.figure)


def parse_methods(titles: str, **options: Any) -> list[SolverOptions]:
    """Parse `titles` such as `lpr,sisprnet+refine`; each of `options` goes to those that use it."""
    methods, users = [], dict(METHODS_BY_OPTION)
    if weights := options.get("weights"):
        users["weights"] = get_weights_method(weights), "auto"
    for title in dict.fromkeys(title.strip().lower() for title in titles.split(",")):
        name = title.removesuffix("+refine")
        values = {k: v for k, v in options.items() if name in users.get(k, [name])}
        methods.append(
            SolverOptions.parse(
                values | {"method": name, "refine": title != name}, "In the options"
            )
        )
    for key, value in options.items():
        if value is not None and all(getattr(method, key) is None for method in methods):
            raise InputError(f"`{key}` applies to {users[key][0]}, which `method` does not list.")
    return methods


def evaluate(
    source: FilePath | None,
    methods: Sequence[SolverOptions],
    images: str | None = None,
    count: int | None = None,
    calibration: FilePath | None = None,
    table: FilePath | None = None,
    figure: FilePath | None = None,
    overwrite: bool = False,
    on_progress: ProgressCallback = ignore_progress,
    adds_sisprnet: bool = False,
) -> Evaluation:
    """Score `methods` on `source`'s frames, or on `images` under the reference protocol.

    `adds_sisprnet` adds SiSPRNet, plain and refined, if it can take the frames.
    """
    if source and images is not None:
        raise InputError(f"`images` is for simulated frames; {source} holds its own objects.")
    if calibration and not source:
        raise InputError("`calibration` needs INPUT: without it, an ideal bench is simulated.")
    if table and figure and is_same_file(Path(table), Path(figure)):
        raise InputError(f"The table and the figure both name {table}; name two files.")
    images = REFERENCE_IMAGES if images is None else images
    inputs = [source, calibration, *list_source_paths(images)]
    inputs += [path for method in methods for path in list_model_files(method)]
    if figure:
        from labapp.export.figures import get_format  # slow to import

        get_format(Path(figure))
    outputs = [OutputFile(path, overwrite, inputs) if path else None for path in (table, figure)]
    with ExitStack() as stack:
        if source:
            record = read_usable_calibration(Path(calibration)) if calibration else None
            frames = stack.enter_context(open_labelled_frames(Path(source), record))
        else:
            card = load_card(next((method.weights for method in methods if method.weights), None))
            simulate = partial(simulate_reference_frames, images, count or REFERENCE_COUNT, card)
            frames = simulate(frame_px := min(card.geometry.order_px, MAX_FRAME_PX))
        methods = [resolve_options(method, frames.conditions) for method in methods]
        methods = list(
            dict.fromkeys(_add_sisprnet(methods[0], frames) if adds_sisprnet else methods)
        )
        if not source and all(one.method == "sisprnet" for one in methods):  # it uses the centre
            frames = simulate(max(card.crop_px, 2 * round(WINDOW_FRACTION * frame_px / 2 + 1)))
        frames = replace(frames, indices=frames.indices[:count])
        truths = {index: frames.read_object(index)[1] for index in frames.indices[:EXAMPLE_COUNT]}
        examples = {"ground truth": list(truths.values())}
        all_scores = [ScoreAccumulator(frames, method) for method in methods]
        for scores in all_scores:
            results = scores.iterate_results(on_progress)
            mask = frames.conditions.aperture_mask
            phases = {
                i: np.where(mask, align_phase(result, truth, mask), np.nan)
                for i, result, truth in results
                if i in truths
            }
            examples[scores.options.title] = [phases.get(i, np.nan * truths[i]) for i in truths]
    title = Path(source or images).name + " (simulated)" * frames.simulated
    return Evaluation(title, all_scores, examples, *outputs)


def _add_sisprnet(default: SolverOptions, frames: LabelledFrames) -> list[SolverOptions]:
    is_unrolled_file = default.weights and default.method == "unrolled"
    if is_unrolled_file or not (card := load_card(default.weights)).accepts_defocus(
        frames.conditions
    ):
        return [default]
    refinements = {False, card.object_kind == "phase-only"}
    return [default, *(default.updated(method="sisprnet", refine=x) for x in sorted(refinements))]


def simulate_reference_frames(
    images: str, count: int, card: ModelCard, frame_px: int
) -> LabelledFrames:
    """Return the first `count` of `images` on `card`'s ideal bench, by the reference protocol."""
    source, simulator = open_images(images), FrameSimulator.from_card(card, frame_px)

    def simulate_object(index: int) -> tuple[Array, Array]:
        image = 255 * torch.from_numpy(source.read_image(index))[None]
        frames, phase = simulator.simulate_reference(image, np.random.default_rng(index))
        return frames.numpy(), phase[0].numpy()

    indices = list(range(min(count, len(source))))
    conditions = replace(simulator.conditions, images=images)
    return LabelledFrames(indices, simulate_object, conditions, simulated=True)


def list_columns(summaries: list[dict[str, Any]]) -> list[str]:
    """Return the keys of `summaries` that belong in a table."""
    return [name for name in COLUMNS.split() if any(name in summary for summary in summaries)]
