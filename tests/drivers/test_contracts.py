"""The shipped contract suite, on the fakes of this directory's fixtures."""

from labapp.contract.test_camera import *  # noqa: F403
from labapp.contract.test_leds import *  # noqa: F403
from labapp.contract.test_slm import *  # noqa: F403
