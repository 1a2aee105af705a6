#!/usr/bin/env bash
# Everything that needs an NVIDIA GPU. Usage: benchmarks/gpu.sh OUT_DIRECTORY [tests] [timings] [weights]
# PYTHON names another interpreter, and DATA the directory of published data (default: data).
set -uo pipefail
cd "$(dirname "$0")/.."
out=${1:?name a directory for the results} python=${PYTHON:-.venv/bin/python} data=${DATA:-data}
shift
mkdir -p "$out"
"$python" -c 'import torch; print(torch.cuda.get_device_name(), torch.__version__)' || exit 1

run_tests() {
    "$python" -m pytest -q -n 6 --tb=short tests/{models,reconstruction,calibration,training}
}

run_timings() {
    "$python" -m benchmarks.inference
    "$python" -m benchmarks.lpr "$data" cdp cdi --only lpr
}

run_weights() {
    "$python" -m labapp train --out "$out/fashion-mnist.safetensors" --batch 4096
    "$python" -m labapp evaluate --weights "$out/fashion-mnist.safetensors"
}

[ $# -gt 0 ] || set -- tests timings weights
for part; do
    "run_$part" 2>&1 | tee "$out/$part.txt"
done
