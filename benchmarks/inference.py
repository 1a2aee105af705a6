"""One frame, counts in to phase out: `python -m benchmarks.inference`."""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import labapp
from labapp.reconstruction.evaluation import simulate_reference_frames
from models.common.device import resolve_device
from models.sisprnet import weights
from models.sisprnet.original import OriginalSisprNet
from models.sisprnet.reconstructor import extract_crops
from models.sisprnet.runtimes import EagerRuntime, list_runtime_factories

WARM_UP_COUNT = 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=40)
    parser.add_argument("--repeats", type=int, default=10)
    options, device = parser.parse_args(), resolve_device()
    network, card = weights.load_weights(weights.resolve_weights_path(None))
    period_px, crop_px = card.geometry.order_px, card.crop_px
    source = simulate_reference_frames("fashion-mnist:sample", options.frames, card, period_px)
    measurement = source.read_measurement(source.indices)
    frames, crops = measurement.frames[:, 0].astype(np.uint16), extract_crops(measurement, crop_px)
    batches = crops[:, None]
    factories = list_runtime_factories(network, torch.from_numpy(batches[0]), device)
    default, refined = (
        labapp.reconstructor("sisprnet"),
        labapp.reconstructor("sisprnet", refine=True),
    )
    cases: dict[str, tuple[Callable[[Any], object], Any]] = {
        "original architecture, eager float32": (EagerRuntime(OriginalSisprNet().eval()), batches),
        "compact, eager float32": (EagerRuntime(network), batches),
        **{f"compact, {(runtime := create()).name}": (runtime, batches) for create in factories},
        f"labapp.reconstructor, {crop_px}x{crop_px} ({default.runtime})": (default, crops),
        f"labapp.reconstructor, {period_px}x{period_px}": (default, frames),
        f"labapp.reconstructor, {period_px}x{period_px}, refined": (refined, frames),
    }
    times_ms: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(options.repeats):  # interleaved, so that all cases see the same load
        for name, (solve, inputs) in cases.items():
            times_ms[name] += [_time_call_ms(solve, counts) for counts in inputs][WARM_UP_COUNT:]
    baseline_ms = np.median(next(iter(times_ms.values())))
    for name, values in times_ms.items():
        median, p99 = np.percentile(values, (50, 99))
        print(f"{name}: median {median:.2f} ms, p99 {p99:.2f} ms, {baseline_ms / median:.1f} times")


def _time_call_ms(solve: Callable[[Any], object], counts: Any) -> float:
    start_time = time.perf_counter()
    solve(counts)
    return (time.perf_counter() - start_time) * 1e3


if __name__ == "__main__":
    main()
