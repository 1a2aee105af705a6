import json
import os
import platform
import subprocess
import sys

import pytest

from benchmarks.processes import WITHOUT_AVX512

EVALUATE = "evaluate", "--images", "fashion-mnist:sample", "--count", "16", "--json"


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="is about x86")
def test_quality_is_same_without_avx512(labapp):
    variables = os.environ | WITHOUT_AVX512 | {"CUDA_VISIBLE_DEVICES": ""}
    output = subprocess.check_output([sys.executable, "-m", "labapp", *EVALUATE], env=variables)
    baseline, native = json.loads(output)["methods"], labapp(*EVALUATE).summary["methods"]
    assert "bfloat16" not in baseline["sisprnet"]["runtime"]
    assert baseline["sisprnet"]["psnr_db"] == pytest.approx(native["sisprnet"]["psnr_db"], abs=0.1)
    assert baseline["sisprnet+refine"]["psnr_db"] > 40


@pytest.mark.skipif(sys.platform != "linux", reason="asks GNU's OpenMP")
@pytest.mark.parametrize(("overrides", "spins"), [({}, "3000"), ({"GOMP_SPINCOUNT": "7"}, "7")])
def test_idle_threads_sleep_unless_user_overrides(overrides, spins):
    variables = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    output = subprocess.check_output(
        [sys.executable, "-c", "import labapp, torch"],
        env=variables | overrides | {"OMP_DISPLAY_ENV": "verbose"},
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert f"GOMP_SPINCOUNT = '{spins}'" in output
