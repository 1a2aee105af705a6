"""The contract of `Slm`."""

from typing import Any

import numpy as np
import pytest

from drivers.errors import DeviceError
from drivers.slm import Grey, Slm
from labapp.contract import DeviceUnderTest


def create_noise(shape: int | tuple[int, ...], seed: int = 0) -> Grey:
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def is_displayed(any_slm: DeviceUnderTest[Slm], pattern: Grey) -> bool:
    return not any_slm.observe or any_slm.observe(pattern)


def test_show_displays_last_loaded_pattern(any_slm: DeviceUnderTest[Slm]) -> None:
    slm = any_slm.device
    assert slm.refresh_hz > 0
    first, skipped, second = (create_noise(slm.shape, seed) for seed in range(3))
    slm.load(first)
    assert is_displayed(any_slm, 0 * first)
    slm.show()
    slm.load(skipped)
    slm.load(second)
    assert is_displayed(any_slm, first)
    for _ in range(2):
        slm.show()
        assert is_displayed(any_slm, second)
    any_slm.skip_unless_observable("which pattern is displayed")


def test_load_copies_any_memory_layout(any_slm: DeviceUnderTest[Slm]) -> None:
    slm = any_slm.device
    transposed, flipped = create_noise(slm.shape[::-1]).T, create_noise(slm.shape)[::-1]
    for pattern in transposed, flipped, create_noise(slm.shape, 1):
        expected = pattern.copy()
        slm.load(pattern)
        pattern[:] = 0
        slm.show()
        assert is_displayed(any_slm, expected)
    any_slm.skip_unless_observable("whether the displayed pixels are correct")


def test_load_rejects_wrong_shape_or_dtype(any_slm: DeviceUnderTest[Slm]) -> None:
    slm = any_slm.device
    invalid: Any
    for invalid in create_noise((128, 128)), create_noise(slm.shape[1]), np.zeros(slm.shape):
        with pytest.raises(DeviceError, match="uint8 patterns of shape"):
            slm.load(invalid)


def test_slm_leaks_nothing_and_closes_twice(any_slm: DeviceUnderTest[Slm]) -> None:
    slm = any_slm.device
    for level in range(20):
        slm.load(np.full(slm.shape, level, np.uint8))
        slm.show()
    assert is_displayed(any_slm, np.full(slm.shape, 19))
    slm.close()
    slm.close()
    any_slm.skip_unless_observable("whether the last pattern is displayed")
