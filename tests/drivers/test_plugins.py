"""The manual's plug-in, installed as a third-party package would be."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import labapp
from drivers.discovery import discover_devices
from drivers.kiralux import sdk
from drivers.leds import get_wavelength_nm

ROOT = Path(__file__).parents[2]
ENTRY_POINTS = """
[labapp.leds]
mine = my_leds:MyLeds
[labapp.camera]
broken = no_such_module:Camera
[labapp.slm]
broken = no_such_module:Slm
"""


@pytest.fixture
def profile_file(tmp_path, monkeypatch):
    manual = (ROOT / "docs/devices.md").read_text("utf-8")
    (tmp_path / "my_leds.py").write_text(re.search(r"# my_leds.py.*?(?=```)", manual, re.S)[0])
    (info := tmp_path / "my_leds-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: my-leds\nVersion: 1\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), str(ROOT)]))
    path = tmp_path / "bench.toml"
    path.write_text(f"[leds]\nplugin = 'mine'\nplugin_options = '{tmp_path / 'sent'}'", "utf-8")
    return path


@pytest.fixture
def profile(profile_file):
    others = {"camera": {"plugin": "broken"}, "slm": {"plugin": "absent"}}
    return labapp.Profile.read(profile_file).updated(**others)


def test_bench_opens_plugin_and_reports_missing_ones(profile, tmp_path):
    with labapp.Bench(profile) as bench:
        bench.leds.light([7, 3])
        assert get_wavelength_nm(bench.leds) is None
    assert "light 3 7" in (tmp_path / "sent").read_text()
    assert "no_such_module" in bench.missing["camera"]
    assert "No plug-in 'absent' is installed (found: broken)" in bench.missing["slm"]


def test_discovery_opens_plugins(profile):
    report = discover_devices(profile.slm, profile.camera, profile.leds)
    assert [result.ok for result in report.results] == [False, False, True]
    assert report.profile["leds"]["plugin"] == "mine"


@pytest.mark.parametrize(
    ("skips_validation", "expected"), [(False, "2 passed, 4 skipped"), (True, "1 failed")]
)
def test_contract_suite_checks_plugin(profile_file, tmp_path, skips_validation, expected):
    if skips_validation:
        with (tmp_path / "my_leds.py").open("a") as module:
            module.write("existing = lambda leds, count: leds\n")
    process = subprocess.run(
        [sys.executable, "-m", "labapp.contract", profile_file, "-k", "test_leds"],
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
    )
    assert (process.returncode, expected in process.stdout) == (int(skips_validation), True), (
        process.stdout
    )
    assert "not observable on a real device: which LEDs are on" in process.stdout


def test_camera_sdk_imports_from_thorcam_archive(tmp_path, monkeypatch):
    toolkit = tmp_path / "Thorlabs/Scientific Imaging/Scientific Camera Support/SDK/Python Toolkit"
    toolkit.mkdir(parents=True)
    with zipfile.ZipFile(toolkit / "thorlabs_tsi_camera_python_sdk_package.zip", "w") as archive:
        archive.writestr("sdk-0.0.8/thorlabs_tsi_sdk/__init__.py", "")
        archive.writestr("sdk-0.0.8/thorlabs_tsi_sdk/tl_camera.py", "ORIGIN = 'archive'")
    monkeypatch.setenv("PROGRAMFILES", str(tmp_path))
    monkeypatch.setattr(sys, "path", sys.path.copy())
    try:
        assert sdk.import_vendor_module("tl_camera").ORIGIN == "archive"
    finally:
        for name in "thorlabs_tsi_sdk", "thorlabs_tsi_sdk.tl_camera":
            sys.modules.pop(name, None)
