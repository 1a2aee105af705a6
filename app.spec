"""The one-directory app: `pyinstaller app.spec` writes dist/labapp. See docs/installing.md."""

import re
import tomllib
from pathlib import Path

from PyInstaller.utils.hooks import collect_dynamic_libs, collect_submodules, copy_metadata

ROOT = Path(SPECPATH)
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
PACKAGES = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
FILES = [
    path.relative_to(ROOT)
    for package in PACKAGES
    for path in (ROOT / package).rglob("*.*")
    if not {"__pycache__", "contract"} & set(path.relative_to(ROOT).parts)
]

# Many modules are imported by name on first use, which PyInstaller's analysis does not detect.
modules = [
    ".".join(path.with_suffix("").parts).removesuffix(".__init__")
    for path in FILES
    if path.suffix == ".py" and path.stem != "__main__"
]
# The vendors' SDKs are loaded at run time, and can import only what the app holds.
sdk_imports = ["ctypes.util", "ctypes.wintypes", "decimal", "inspect", "numpy.ctypeslib", "platform"]
weights_and_data = [(ROOT / path, path.parent) for path in FILES if path.suffix != ".py"]

analysis = Analysis(
    [str(ROOT / "labapp" / "frozen.py")],
    pathex=[str(ROOT)],
    hiddenimports=[
        *modules,
        *sdk_imports,
        *collect_submodules("openvino.frontend.pytorch"),
        *collect_submodules("wakepy"),
    ],
    binaries=collect_dynamic_libs("openvino", search_patterns=["*.dll", "lib*.so", "lib*.so.*"]),
    datas=[
        *weights_and_data,
        (ROOT / "LICENSE", "."),
        *(entry for name in ("h5py", "numpy", "torch") for entry in copy_metadata(name)),
    ],
    excludes=["openvino_telemetry", "thorlabs_tsi_sdk", "tkinter", "pytest", "mypy", "hypothesis"],
    hooksconfig={"matplotlib": {"backends": ["Agg", "QtAgg", "pdf", "svg"]}},
    module_collection_mode={"openvino": "pyz+py"},
)

# PyInstaller loads Qt first, and PyTorch is reported to fail on Qt's older C++ runtime.
QT_RUNTIME = re.compile(r"PyQt6.*(msvcp|vcruntime)140[^\\/]*\.dll", re.IGNORECASE)
binaries = [entry for entry in analysis.binaries if not QT_RUNTIME.fullmatch(entry[0])]

program = EXE(PYZ(analysis.pure), analysis.scripts, exclude_binaries=True, name="labapp", upx=False)
COLLECT(program, binaries, analysis.datas, name="labapp", upx=False)
