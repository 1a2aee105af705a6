"""Numerics only: optics, networks and metrics. No Qt and no devices."""

import os

# PyTorch's threads would spin for milliseconds between operations. Whenever other work holds a
# core, they then contend for the other, and a reconstruction takes a hundred times as long.
if not {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"} & os.environ.keys():
    os.environ.update(OMP_WAIT_POLICY="PASSIVE", GOMP_SPINCOUNT="3000")
