"""The entry point of the PyInstaller app."""

import sys
from pathlib import Path

from drivers.pluto.child import run_window_if_requested

EXTENSIONS_DIRECTORY = Path(sys.executable).with_name("extensions")
"""Vendors' Python packages and device plug-ins go here, since the app has no pip."""

if __name__ == "__main__":
    run_window_if_requested()
    sys.path.append(str(EXTENSIONS_DIRECTORY))

    from labapp.cli import main

    main()
