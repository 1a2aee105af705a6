"""Selects the screen that is the SLM."""

from typing import NamedTuple

from drivers.errors import DeviceMissingError
from drivers.slm import SlmSettings


class Screen(NamedTuple):
    name: str
    model: str
    serial: str
    shape: tuple[int, int]
    """In device pixels, independent of the desktop's scaling."""
    refresh_hz: float
    primary: bool

    def __str__(self) -> str:
        return f"'{self.name}' ({self.shape[1]}x{self.shape[0]}{', primary' * self.primary})"


def choose_screen(screens: list[Screen], settings: SlmSettings) -> Screen:
    """Return the only screen that `settings` allow, or raise `DeviceMissingError`."""
    named = [screen for screen in screens if settings.screen in (None, screen.name)]
    secondary = [screen for screen in named if not screen.primary]
    sized = [screen for screen in secondary or named if screen.shape == settings.shape_px]
    if not named:
        cause, remedy = f"There is no screen '{settings.screen}'", "Correct slm.screen."
    elif not secondary and not settings.allow_primary_screen:
        cause = "The SLM would be the primary screen"
        remedy = "Extend the desktop onto the SLM, or set slm.allow_primary_screen."
    elif not sized and not settings.allow_other_size:
        cause = "No screen for the SLM has its size of {1}x{0}".format(*settings.shape_px)
        remedy = "Give the SLM its native resolution, or set slm.allow_other_size."
    elif len(candidates := sized or secondary or named) > 1:
        cause, remedy = "Several screens could be the SLM", "Name one in slm.screen."
    else:
        return candidates[0]
    raise DeviceMissingError(f"{cause}; the screens are {', '.join(map(str, screens))}.", remedy)
