"""Runs the suite on a profile's devices. Further arguments go to pytest."""

import os
import sys
from pathlib import Path

from labapp.contract import PROFILE_VARIABLE

try:
    import pytest
except ImportError:
    sys.exit("The contract suite needs pytest: pip install pytest")
if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
    sys.exit("Usage: python -m labapp.contract PROFILE [OPTIONS FOR PYTEST]")
os.environ[PROFILE_VARIABLE] = sys.argv[1]
sys.exit(
    pytest.main([str(Path(__file__).parent), "-p", "no:cacheprovider", "-rfEs", *sys.argv[2:]])
)
