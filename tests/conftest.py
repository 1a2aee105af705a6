import json
import os
import tempfile
from pathlib import Path
from types import SimpleNamespace

import platformdirs
import pytest
import torch  # before Qt, which Windows needs

from labapp import Bench, Plan, Run
from labapp.cli import main

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
if "WINDIR" in os.environ:  # Qt's offscreen platform finds no fonts on Windows
    os.environ.setdefault("QT_QPA_FONTDIR", str(Path(os.environ["WINDIR"], "Fonts")))
if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def private_locks(tmp_path_factory):
    """Tests and their child processes share no lock with a running labapp or another worker."""
    os.environ["LABAPP_LOCK_DIRECTORY"] = str(tmp_path_factory.mktemp("locks"))


@pytest.fixture(autouse=True)
def private_home(monkeypatch, tmp_path_factory):
    """Tests never touch the user's profile, calibrations or documents."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path_factory.getbasetemp()))
    for kind in ("config", "data", "log", "documents", "cache"):
        directory = home / kind
        monkeypatch.setattr(
            platformdirs, f"user_{kind}_path", lambda *_, path=directory, **__: path
        )
        monkeypatch.setenv(f"XDG_{kind.upper()}_HOME", str(directory))  # for child processes
    return home


@pytest.fixture(scope="session")
def outside_data():
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the published data is not beside the checkout")
    return directory


@pytest.fixture
def labapp(capsys, monkeypatch, tmp_path):
    """Runs the command line in an empty directory, as a user without a profile of their own."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        summary = json.loads(out) if out and "--json" in arguments else None
        return SimpleNamespace(status=exit_info.value.code, out=out, err=err, summary=summary)

    return run_command


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    """Eight whole frames from the ideal simulated bench. Tests must not modify it."""
    path = tmp_path_factory.mktemp("acquired") / "dataset.h5"
    with Bench(simulate=True, calibration="none") as bench:
        Run(bench, Plan(count=8, exposure_ms=2), path).execute()
    return path
