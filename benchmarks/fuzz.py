"""Damaged variants of every format, through the commands: `python -m benchmarks.fuzz`."""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.fuzzing.fuzzer import MAX_EXTRA_MEMORY_BYTES, TIMEOUT_S, Fuzzer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--variants", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="of the first variant")
    parser.add_argument("--samples", default="", help="only samples whose name contains this")
    parser.add_argument("--keep", type=Path, help="a directory for the variants that fail")
    options = parser.parse_args()

    statuses, failure_count = Counter[str](), 0
    with tempfile.TemporaryDirectory() as directory, Fuzzer(Path(directory)) as fuzzer:
        names = [name for name in fuzzer.samples if options.samples in name]
        for seed in range(options.seed, options.seed + options.variants):
            name = names[seed % len(names)]
            content, outcomes = fuzzer.run_variant(name, seed)
            statuses.update(outcome.status for outcome in outcomes)
            failures = [outcome for outcome in outcomes if outcome.is_failure]
            failure_count += len(failures)
            for failure in failures:
                print(f"seed {seed}, {name}: {failure}", file=sys.stderr, flush=True)
            if failures and options.keep:
                options.keep.mkdir(parents=True, exist_ok=True)
                (options.keep / f"{seed}-{name}").write_bytes(content)
    print(f"{options.variants} variants of {len(names)} samples, {statuses.total()} commands")
    print(f"each within {TIMEOUT_S:g} s and {MAX_EXTRA_MEMORY_BYTES / 1e9:g} GB: {dict(statuses)}")
    print(f"tracebacks, crashes, timeouts and memory overruns: {failure_count}")
    sys.exit(int(failure_count > 0))


if __name__ == "__main__":
    main()
