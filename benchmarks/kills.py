"""Kills at random moments of acquisitions and their resumptions: `python -m benchmarks.kills`."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from tests.acquisition.kills import FRAME_PERIOD_S, KillResult, kill_and_resume

FRAME_COUNT, MAX_KILLS_PER_FILE = 24, 5
MAX_UNSAVED_S = 1.0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--directory", help="where to write; by default the temporary directory")
    options = parser.parse_args()

    torch.set_num_threads(1)
    rng, results, file_count = np.random.default_rng(options.seed), list[KillResult](), 0
    while (remaining := options.kills - len(results)) > 0:
        with tempfile.TemporaryDirectory(dir=options.directory) as directory:
            path, kill_count = Path(directory, "killed.h5"), min(remaining, MAX_KILLS_PER_FILE)
            results += kill_and_resume(path, FRAME_COUNT, kill_count, rng)
        file_count += 1
        print(f"{len(results)} kills", file=sys.stderr)

    existed, retaking, in_journal, shifted, frames, seconds = np.array(results).T
    print(f"{len(results)} kills, {FRAME_COUNT} frames a file at up to {1 / FRAME_PERIOD_S:g}/s")
    print(f"{np.sum(existed == 0)} came before the file existed; those runs were started again")
    print(f"{retaking.sum():.0f} during retakes, {in_journal.sum():.0f} while replacing a frame")
    print(f"{shifted.sum():.0f} after the beam was shifted")
    print(f"{existed.sum():.0f} left a file that opened unrepaired and had lost no stored frame")
    print(f"{file_count} files were completed, with every frame matching its pattern")
    print(f"frames not yet on the disk: median {np.median(frames):g}, maximum {frames.max():g}")
    print(f"seconds of them: median {np.median(seconds):.2f}, maximum {seconds.max():.2f}")
    sys.exit(int(seconds.max() > MAX_UNSAVED_S))


if __name__ == "__main__":
    main()
