"""Locates Holoeye's SLM Display SDK by the environment variables that its installer sets."""

import importlib
import os
import re
import sys
from contextlib import chdir
from pathlib import Path
from typing import Any, NamedTuple

from drivers.errors import DeviceMissingError

_ROOT_VARIABLE = re.compile(r"HEDS_([34])(?:_(\d+))?_PYTHON")
_REMEDY = (
    "Install Holoeye's SLM Display SDK (Python), version 3 or 4, and log in again; "
    'or set slm.backend = "monitor".'
)


class SdkInstallation(NamedTuple):
    major: int
    minor: int
    root: Path

    def __str__(self) -> str:
        return f"SLM Display SDK {self.major}.{self.minor}"

    def import_module(self, name: str) -> Any:
        """Import a module of this SDK, or raise `DeviceMissingError`."""
        sys.path.extend(path for path in self._list_module_paths() if path not in sys.path)
        try:
            with chdir("."):  # A failed import of version 4 leaves the working directory changed.
                return importlib.import_module(name)
        except (ImportError, AssertionError, RuntimeError, OSError) as error:
            raise self.create_error(error) from error

    def create_error(self, cause: object) -> DeviceMissingError:
        """Return the error for an installation that is unusable because of `cause`."""
        return DeviceMissingError(f"The {self} in {self.root} cannot be used ({cause}).", _REMEDY)

    def _list_module_paths(self) -> list[str]:
        if self.major == 4:
            return [str(self.root / "examples"), str(self.root / "api" / "python")]
        paths = [os.environ[name] for name in os.environ if re.fullmatch("HEDS_.*MODULES", name)]
        # Other versions' paths come last, so that they cannot shadow this version.
        paths.sort(key=lambda path: not Path(path).is_relative_to(self.root))
        return [str(self.root / "python"), *paths]


def find_installation(backend: str) -> SdkInstallation:
    """Return the newest installed SDK that matches `backend`."""
    installations = [
        SdkInstallation(int(match[1]), int(match[2] or 0), Path(root))
        for name, root in os.environ.items()
        if (match := _ROOT_VARIABLE.fullmatch(name))
        and backend in ("holoeye", f"holoeye-v{match[1]}")
    ]
    if not installations:
        version = backend.removeprefix("holoeye").replace("-", " ")
        raise DeviceMissingError(f"Holoeye's SLM Display SDK{version} is not installed.", _REMEDY)
    return max(installations)
