"""Every timing, in about 40 minutes: `python -m benchmarks DATA_DIRECTORY PEERS_DIRECTORY`."""

import argparse
from pathlib import Path

from benchmarks.processes import WITHOUT_AVX512, run_python


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("peers", type=Path)
    options = parser.parse_args()
    data, peers = options.data.absolute(), options.peers.absolute()
    for variables, name, *arguments in (
        ({}, "inference"),
        (WITHOUT_AVX512, "inference"),
        ({}, "window"),
        ({}, "features", data),
        ({}, "lpr", data, "cdp", "--only", "lpr"),
        ({}, "peers", data, peers),
    ):
        print(f"\n{name}{', without AVX-512' * bool(variables)}", flush=True)
        print(run_python("-m", f"benchmarks.{name}", *arguments, **variables).output, flush=True)


if __name__ == "__main__":
    main()
