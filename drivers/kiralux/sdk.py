"""Locates, starts and stops Thorlabs' SDK."""

import ctypes
import os
import sys
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from drivers.errors import DeviceMissingError

_WINDOWS = sys.platform == "win32"
_LIBRARY = "thorlabs_tsi_camera_sdk.dll" if _WINDOWS else "libthorlabs_tsi_camera_sdk.so"
_TOOLKITS = "Scientific Imaging/Scientific Camera Support/**"
_DEFAULT_DLL_DIRECTORIES = (  # Below Program Files/Thorlabs, in order of preference.
    f"{_TOOLKITS}/Native Toolkit/dlls/Native_64_lib",
    f"{_TOOLKITS}/Python Toolkit/dlls/64_lib",
    "Scientific Imaging/ThorCam",
    "ThorImageCAM/Bin",
)
_C_RUNTIME = ctypes.CDLL("ucrtbase" if _WINDOWS else None)
_undisposed_sdks: list[Any] = []
"""An SDK whose `dispose` failed. It blocks any other until a retry succeeds."""


def import_vendor_module(name: str) -> Any:
    """Import `thorlabs_tsi_sdk.<name>` from the installed package, or else ThorCam's archive."""
    try:
        with suppress(ImportError):
            return import_module(f"thorlabs_tsi_sdk.{name}")
        sys.path.extend(path for path in _find_archived_packages() if path not in sys.path)
        return import_module(f"thorlabs_tsi_sdk.{name}")
    except ImportError as error:
        raise DeviceMissingError(
            "Thorlabs' camera SDK (thorlabs_tsi_sdk) is not installed.",
            "Install ThorCam, unzip its 'Scientific Camera Interfaces.zip', and pip install "
            "'SDK/Python Toolkit/thorlabs_tsi_camera_python_sdk_package.zip' from it; with "
            "ThorImageCAM, that package is a separate download from Thorlabs.",
        ) from error


def find_dll_directory(configured: str | None) -> Path | None:
    """Return the native libraries' directory, or None to use the system's search path."""
    if configured is None:
        matches = (_get_install_root().glob(f"{d}/{_LIBRARY}") for d in _DEFAULT_DLL_DIRECTORIES)
        return next((path.parent for paths in matches for path in paths), None)
    if not Path(configured, _LIBRARY).is_file():
        raise DeviceMissingError(
            f"There is no {_LIBRARY} in {configured}.", "Correct camera.dll_folder in the profile."
        )
    return Path(configured).resolve()


def start_sdk(dll_directory: str | None) -> Any:
    """Return the process's only `TLCameraSDK`, which the caller must pass to `stop_sdk`."""
    vendor = import_vendor_module("tl_camera")
    if _undisposed_sdks and not stop_sdk(_undisposed_sdks.pop()):
        raise DeviceMissingError(
            "The camera SDK failed to shut down, and cannot start again in this process.",
            "Restart labapp.",
        )
    directory = find_dll_directory(dll_directory)
    if directory:
        _add_to_search_path(directory)
        with suppress(vendor.TLCameraError, OSError):
            return vendor.TLCameraSDK()
        _preload_libraries(directory)
    try:
        return vendor.TLCameraSDK()
    except (vendor.TLCameraError, OSError) as error:
        if "already in use" in str(error):
            raise DeviceMissingError(
                "This program is already using the camera SDK.",
                "Close the camera first, or restart the program.",
            ) from error
        examples = " or ".join(str(_get_install_root() / d) for d in _DEFAULT_DLL_DIRECTORIES[-2:])
        raise DeviceMissingError(
            f"The camera SDK could not load its DLLs ({error}).",
            f"Set camera.dll_folder to the directory with the 64-bit {_LIBRARY} and its "
            f"dependencies, such as {examples}, and close ThorCam and ThorImageCAM.",
        ) from error


def stop_sdk(sdk: Any, camera: Any = None) -> bool:
    """Dispose of `camera`, then of `sdk`; return whether the SDK can start again."""
    if camera is not None:
        try:
            camera.dispose()
        except Exception:  # Its finaliser would retry later, with a stale native handle.
            camera._disposed = True
    try:
        sdk.dispose()
    except Exception:
        _undisposed_sdks.append(sdk)
        return False
    return True


@contextmanager
def redirect_native_stdout() -> Iterator[None]:
    """Redirect stdout to stderr: the native library's output would corrupt a JSON summary."""
    with ExitStack() as restore:
        with suppress(OSError):  # A windowed program has neither stream.
            stdout = os.dup(1)
            restore.callback(os.close, stdout)
            restore.callback(os.dup2, stdout, 1)
            os.dup2(2, 1)
            restore.callback(_C_RUNTIME.fflush, None)  # Else C's buffer reaches stdout at exit.
        yield


def _get_install_root() -> Path:
    return Path(os.environ.get("PROGRAMFILES", "C:/Program Files"), "Thorlabs")


def _find_archived_packages() -> Iterator[str]:
    for path in _get_install_root().glob(f"{_TOOLKITS}/thorlabs_tsi_camera_python_sdk*.zip"):
        with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            for name in archive.namelist():
                if name.endswith("thorlabs_tsi_sdk/tl_camera.py"):
                    yield str((path / name).parents[1])


def _add_to_search_path(directory: Path) -> None:
    path = os.environ.get("PATH", "")
    if path.split(os.pathsep)[0] != str(directory):
        os.environ["PATH"] = f"{directory}{os.pathsep}{path}"
    if sys.platform == "win32":
        os.add_dll_directory(str(directory))


def _preload_libraries(directory: Path) -> None:
    """Some systems find the libraries only once each has been loaded by its full path."""
    for library in sorted(directory.glob("*.dll" if _WINDOWS else "libthorlabs*.so")):
        with suppress(OSError):
            ctypes.CDLL(str(library))
