from contextlib import contextmanager

import pytest
from wakepy import keep

from labapp.bench import Bench
from tests.acquisition.benches import LedSquares
from tests.fakes.rig import Rig


@pytest.fixture(autouse=True)
def awake(monkeypatch):
    """Non-empty while the computer is being kept awake; system sleep is not changed."""
    requests = []

    @contextmanager
    def presenting(on_fail):
        requests.append(on_fail)
        try:
            yield
        finally:
            requests.pop()

    monkeypatch.setattr(keep, "presenting", presenting)
    return requests


@pytest.fixture
def path(tmp_path):
    return tmp_path / "dataset.h5"


@pytest.fixture
def bench():
    with Bench(simulate=True) as bench:
        yield bench


@pytest.fixture
def rig():
    with Rig() as rig:
        yield rig


@pytest.fixture
def use_led_squares(monkeypatch):
    """Makes a rig's runs step through its LEDs."""

    def install(rig):
        rig.scene = squares = LedSquares(rig)
        monkeypatch.setattr("labapp.acquisition.run.create_mode", lambda *_: squares)
        return squares

    return install
