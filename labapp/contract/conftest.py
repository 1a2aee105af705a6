"""The real devices that have a section in the profile."""

import os
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import pytest

from drivers import backends
from drivers.clock import RealClock
from labapp.contract import PROFILE_VARIABLE, DeviceUnderTest
from labapp.errors import InputError
from labapp.locks import get_bench_key, hold_lock
from labapp.profile import Profile


def _open_real_device(kind: str) -> Iterator[DeviceUnderTest[Any]]:
    try:
        profile, clock = Profile.read(os.environ[PROFILE_VARIABLE]), RealClock()
    except InputError as error:
        pytest.exit(str(error), returncode=2)
    if kind not in profile.model_fields_set:
        pytest.skip(f"the profile has no [{kind}] section")
    open_device, settings = getattr(backends, f"open_{kind}"), getattr(profile, kind)
    with hold_lock(get_bench_key(profile.name)), closing(open_device(settings, clock)) as device:
        yield DeviceUnderTest(device, clock)


@pytest.fixture
def any_camera() -> Iterator[DeviceUnderTest[Any]]:
    yield from _open_real_device("camera")


@pytest.fixture
def any_slm() -> Iterator[DeviceUnderTest[Any]]:
    yield from _open_real_device("slm")


@pytest.fixture
def any_leds() -> Iterator[DeviceUnderTest[Any]]:
    yield from _open_real_device("leds")
