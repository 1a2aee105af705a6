import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from safetensors.torch import load_file, save_file
from typer.main import get_command

from labapp.cli import app
from labapp.cli.options import substitute_option_names
from labapp.cli.output import print_table, show_progress
from models.common.progress import Progress
from models.denoisers.inference import SHIPPED_WEIGHTS

DATASET = Path(__file__).parents[1] / "formats" / "dataset-1.h5"
DEVICE_COMMANDS = [
    "--simulate --headless",
    "reconstruct dataset.h5 --out out.h5",
    "evaluate dataset.h5 --csv out.csv",
    "calibrate --simulate --steps settling --out out.h5",
    "calibrate --from dataset.h5 --out out.h5",
    "train --images fashion-mnist:sample --steps 1 --out out.safetensors",
    "train-denoiser --steps 1 --out out.safetensors",
]


@pytest.fixture
def inputs(labapp):
    """A dataset, a noisy CDP stack, and FFDNet weights that differ from the shipped ones."""
    shutil.copyfile(DATASET, "dataset.h5")
    rng = np.random.default_rng(0)
    masks = np.exp(2j * np.pi * rng.random((4, 32, 32)))
    spectra = np.fft.fft2(masks * np.kron(rng.random((4, 4)), np.ones((8, 8))), norm="ortho")
    amplitudes = abs(np.fft.fftshift(spectra, (1, 2))) + rng.normal(0, 0.1, masks.shape)
    np.savez("cdp.npz", masks=masks, frames=amplitudes**2)
    tensors = {name: 0.9 * value for name, value in load_file(SHIPPED_WEIGHTS).items()}
    save_file(tensors, "own.safetensors")


@pytest.mark.parametrize("arguments", [["--help"], ["info", str(DATASET)]], ids=["help", "info"])
def test_command_starts_without_torch(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "labapp", *arguments]
    process = subprocess.run(command, capture_output=True, stdin=subprocess.PIPE, check=True)
    modules = {line.rpartition(b"|")[2].strip() for line in process.stderr.splitlines()}
    assert b"typer" in modules and b"torch" not in modules


@pytest.mark.parametrize(
    ("command", "message", "expected"),
    [
        ("reconstruct", "Set `frame_axis` or `method=lpr`.", "Set --frame-axis or --method lpr."),
        ("evaluate", "`table` needs `source`.", "--csv needs INPUT."),
        ("calibrate", "`source`, `profile`", "--from, --profile"),
        ("info", "`overwrite`, `labapp train`", "`overwrite`, `labapp train`"),
    ],
)
def test_parameter_is_spelled_as_option_of_command(command, message, expected):
    assert substitute_option_names(message, get_command(app).commands[command]) == expected


def test_error_names_option_and_keeps_file_name(labapp):
    Path("`kind`.csv").touch()
    result = labapp("export", DATASET, "--out", "`kind`.csv")
    assert result.status == 2 and "`kind`.csv" in result.err and "--overwrite" in result.err


def test_table_keeps_markup_and_long_cells(capsys):
    text = "[/x][bold]:smile: " + "word " * 60 + "end"
    print_table([{"name": text, "value": 1.5}, {"name": "b"}], ["name", "value"])
    expected = [f"{'name':<{len(text)}}  value", f"{text}  1.5", "b"]
    assert capsys.readouterr().out.splitlines() == expected


def test_progress_reports_each_pause_once(capsys):
    with show_progress() as on_progress:
        for reason in (None, "no light", "no light", None, "drift"):
            on_progress(Progress("acquiring", 1, 2, pause_reason=reason))
    assert capsys.readouterr().err.strip() == "Paused: no light\nPaused: drift"


@pytest.mark.parametrize("command", DEVICE_COMMANDS)
def test_command_rejects_missing_device(labapp, inputs, command):
    result = labapp(*command.split(), "--device", "cuda:99")
    assert result.status == 2 and "device must be cpu" in result.err and "cuda:99" in result.err
    assert not list(Path().glob("out*"))


def test_device_before_command_is_rejected(labapp):
    result = labapp("--device", "cpu", "info", DATASET)
    assert result.status == 2 and "after the command" in result.err


def test_window_receives_device(labapp, monkeypatch):
    received = []
    monkeypatch.setattr("labapp.diagnostics.qt_libraries.has_display", lambda: True)
    monkeypatch.setattr("labapp.diagnostics.qt_libraries.describe_missing_libraries", lambda: None)
    monkeypatch.setattr("labapp.gui.app.show_window", received.append)
    assert labapp("--device", "cpu").status == 0
    assert [options.device for options in received] == ["cpu"]


def test_denoiser_changes_result_and_is_recorded(labapp, inputs):
    amplitudes = []
    for denoiser in ("ffdnet", "tv", "own.safetensors"):
        arguments = "--denoiser", denoiser, "--device", "cpu", "--out", "out.h5", "--overwrite"
        assert labapp("reconstruct", "cdp.npz", *arguments).status == 0
        settings = labapp("info", "out.h5", "--json").summary["settings"]
        assert (settings["denoiser"], settings["device"]) == (denoiser, "cpu")
        with h5py.File("out.h5") as file:
            amplitudes.append(file["amplitude"][:])
    assert all(abs(amplitude - amplitudes[2]).max() > 0.01 for amplitude in amplitudes[:2])


@pytest.mark.parametrize("command", ["reconstruct cdp.npz --out", "evaluate dataset.h5 --csv"])
def test_output_never_replaces_denoiser(labapp, inputs, command):
    content = (path := Path("own.safetensors")).read_bytes()
    result = labapp(*command.split(), path, "--method", "lpr", "--denoiser", path, "--overwrite")
    assert result.status == 2 and "also the input" in result.err and path.read_bytes() == content


@pytest.mark.parametrize("command", ["reconstruct", "evaluate"])
@pytest.mark.parametrize(
    ("method", "expected"), [("lpr", "no file missing"), ("sisprnet", "--denoiser")]
)
def test_command_rejects_unusable_denoiser(labapp, inputs, command, method, expected):
    result = labapp(command, "dataset.h5", "--method", method, "--denoiser", "missing")
    assert result.status == 2 and expected in result.err
