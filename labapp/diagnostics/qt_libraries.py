"""The system libraries that Qt needs on Linux, where it would abort without naming them."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

_PLUGINS = {"offscreen": "libqoffscreen.so", "xcb": "libqxcb.so"}
_PACKAGES = {"libglib-2.0.so.0": "libglib2.0-0", "libgthread-2.0.so.0": "libglib2.0-0"}


def has_display() -> bool:
    """Return whether a display server is configured; always true outside Linux."""
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


def describe_missing_libraries(platform: str | None = None) -> str | None:
    """Return installation advice if Qt's `platform` plug-in lacks libraries, else None."""
    spec = find_spec("PyQt6")
    if sys.platform != "linux" or not spec or not spec.origin:
        return None
    root = Path(spec.origin).parent
    binaries = [root / "Qt6/lib/libQt6Widgets.so.6", root / "Qt6/lib/libQt6OpenGL.so.6"]
    default = "xcb" if os.environ.get("DISPLAY") and not os.environ.get("WAYLAND_DISPLAY") else ""
    if plugin := _PLUGINS.get(platform or os.environ.get("QT_QPA_PLATFORM", default)):
        binaries.append(root / "Qt6/plugins/platforms" / plugin)
    listing = subprocess.run(["ldd", *binaries], capture_output=True, text=True, check=False).stdout
    missing = sorted(set(re.findall(r"(\S+) => not found", listing)))
    if not missing:
        return None
    packages = " ".join(sorted({get_debian_package(library) for library in missing}))
    return (
        f"Qt needs system libraries that are missing: {', '.join(missing)}. "
        f"On Debian or Ubuntu: sudo apt install {packages}"
    )


def get_debian_package(library: str) -> str:
    """Return the name of the Debian package that provides the shared `library`."""
    name, _, version = library.lower().partition(".so.")
    return _PACKAGES.get(library, name + "-" * name[-1].isdigit() + version)


if __name__ == "__main__":
    sys.exit(describe_missing_libraries(*sys.argv[1:]))
