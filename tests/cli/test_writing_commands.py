"""Every command that writes a file follows the same rules."""

import errno
import os
import shutil
import signal
import sys
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pytest
import torch
from PIL import Image
from typer.main import get_command

from labapp.cli import app
from labapp.locks import hold_file_lock
from labapp.storage.atomic_write import OutputFile
from tests.reconstruction.microscope_results import write_microscope_result

FORMATS = Path(__file__).parents[1] / "formats"
WEIGHTS = Path(__file__).parents[2] / "models" / "sisprnet" / "fashion-mnist.safetensors"
ACQUIRE = "acquire --simulate --count 1 --exposure-ms 2 --frame-px 128"
CALIBRATE = "calibrate --simulate --steps settling"
EVALUATE = "evaluate dataset.h5 --method sisprnet"
TRAIN = "train --images fashion-mnist:sample --steps 1 --batch 64"
COMMANDS = {  # each ends with the output under test
    "acquire": f"{ACQUIRE} --out out.h5",
    "calibrate": f"{CALIBRATE} --out out.h5",
    "calibrate-figure": f"{CALIBRATE} --out other.h5 --figure out.png",
    "reconstruct": "reconstruct dataset.h5 --out out.h5",
    "adjust": "adjust result.h5 --flatten-phase --out out.h5",
    "evaluate-csv": f"{EVALUATE} --csv out.csv",
    "evaluate-figure": f"{EVALUATE} --figure out.png",
    "train": f"{TRAIN} --out out.safetensors",
    "train-denoiser": "train-denoiser --steps 1 --out out.safetensors",
    "doctor": "doctor --write-profile out.toml",
    **{
        f"export-{suffix}": f"export dataset.h5 --out out.{suffix}"
        for suffix in ("csv", "h5", "mat", "npz", "png", "tif")
    },
}
INPUTS = {  # a command, and a file that it reads
    "acquire --like dataset.h5 --out out.h5": "dataset.h5",
    f"{ACQUIRE} --calibration calibration.h5 --out out.h5": "calibration.h5",
    f"{ACQUIRE} --profile profile.toml --out out.h5": "profile.toml",
    f"{ACQUIRE} --images image.png --out out.h5": "image.png",
    f"{CALIBRATE} --calibration calibration.h5 --out out.h5": "calibration.h5",
    f"{CALIBRATE} --profile profile.toml --out out.h5": "profile.toml",
    f"{CALIBRATE} --profile profile.toml --out other.h5 --figure out.png": "profile.toml",
    "adjust result.h5 --flatten-phase --out out.h5": "result.h5",
    "calibrate --from dataset.h5 --out out.h5": "dataset.h5",
    "reconstruct dataset.h5 --out out.h5": "dataset.h5",
    "reconstruct dataset.h5 --calibration calibration.h5 --out out.h5": "calibration.h5",
    "reconstruct dataset.h5 --weights weights.safetensors --out out.h5": "weights.safetensors",
    f"{EVALUATE} --csv out.csv": "dataset.h5",
    f"{EVALUATE} --calibration calibration.h5 --csv out.csv": "calibration.h5",
    f"{EVALUATE} --weights weights.safetensors --figure out.png": "weights.safetensors",
    "evaluate --images image.png --figure out.png": "image.png",
    "train --dataset dataset.h5 --out out.safetensors": "dataset.h5",
    f"{TRAIN} --weights weights.safetensors --out out.safetensors": "weights.safetensors",
    f"{TRAIN} --calibration calibration.h5 --out out.safetensors": "calibration.h5",
    f"{TRAIN} --profile profile.toml --out out.safetensors": "profile.toml",
    "export dataset.h5 --out out.h5": "dataset.h5",
    "doctor --profile profile.toml --write-profile out.toml": "profile.toml",
}
parametrise_commands = pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)


@pytest.fixture(autouse=True)
def inputs(labapp, monkeypatch):
    """Provides the input files, and replaces slow work that has no bearing on the output."""
    for kind in ("dataset", "calibration"):
        shutil.copyfile(FORMATS / f"{kind}-1.h5", f"{kind}.h5")
    write_microscope_result(Path("result.h5"), torch.ones(16, 16, dtype=torch.complex64))
    Path("profile.toml").touch()
    Image.linear_gradient("L").save("image.png")
    monkeypatch.setattr("labapp.diagnostics.doctor.run_checks", lambda *_: ([], {}))
    monkeypatch.setattr("labapp.denoiser_training.find_photographs", lambda _: [Path("image.png")])
    monkeypatch.setattr("labapp.denoiser_training.train_ffdnet", lambda *_: torch.nn.Linear(9, 9))


def get_output_path(command):
    return Path(command.split()[-1])


def assert_one_error(result, status, text):
    assert result.status == status and result.err.count("Error: ") == 1, result.err
    assert text in result.err
    assert not list(Path().rglob("*.part"))


def call_before_publishing(monkeypatch, path, action):
    """Call `action` once, when the finished file is about to be renamed to `path`."""
    publish, pending = OutputFile.publish, [action]

    def publish_after_action(output, finished_path):
        if pending and output.path.name == path.name:
            pending.pop()()
        publish(output, finished_path)

    monkeypatch.setattr(OutputFile, "publish", publish_after_action)


def wrap_write(monkeypatch, path, create_context):
    """Write each file that is named after `path` inside `create_context()`."""
    write = OutputFile.write

    @contextmanager
    def write_in_context(output, *arguments):
        is_under_test = output.path.name.startswith(path.stem)
        with (
            write(output, *arguments) as temporary_path,
            create_context() if is_under_test else nullcontext(),
        ):
            yield temporary_path

    monkeypatch.setattr(OutputFile, "write", write_in_context)


@contextmanager
def limit_file_size():
    """Windows has no such limit, so there the error is injected."""
    if sys.platform == "win32":
        yield
        raise OSError(errno.EFBIG, "File too large")
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@contextmanager
def send_sigterm_on_exit():
    yield
    signal.raise_signal(signal.SIGTERM)


def test_table_covers_every_writing_command():
    writing_commands = {
        name
        for name, command in get_command(app).commands.items()
        if any("--overwrite" in parameter.opts for parameter in command.params)
    }
    assert {command.split()[0] for command in COMMANDS.values()} == writing_commands


@parametrise_commands
def test_command_rejects_protected_output_before_work(labapp, command):
    path = get_output_path(command)
    path.write_text("old")
    names = set(Path().iterdir())
    assert_one_error(labapp(*command.split()), 2, "exists already")
    with hold_file_lock(path):
        assert_one_error(labapp(*command.split(), "--overwrite"), 2, "in use")
    assert_one_error(labapp(*command.split()[:-1], path / path.name), 2, "not a directory")
    if sys.platform == "win32":
        with path.open():
            assert_one_error(labapp(*command.split(), "--overwrite"), 2, "open in another program")
        assert_one_error(labapp(*command.split()[:-1], f"?{path}"), 2, "not a valid name")
    assert path.read_text() == "old" and set(Path().iterdir()) == names


@pytest.mark.parametrize(("command", "input_name"), INPUTS.items())
def test_command_rejects_link_to_input(labapp, command, input_name):
    if input_name == "weights.safetensors":
        shutil.copyfile(WEIGHTS, input_name)
    os.link(input_name, get_output_path(command))
    assert_one_error(labapp(*command.split(), "--overwrite"), 2, "also the input")
    assert get_output_path(command).samefile(input_name)


@parametrise_commands
def test_command_keeps_both_files_after_conflict(labapp, monkeypatch, command):
    path = get_output_path(command)
    path.write_text("old")
    call_before_publishing(monkeypatch, path, lambda: path.write_text("another job's"))
    kept_path = path.with_stem("out-1")
    assert_one_error(labapp(*command.split(), "--overwrite"), 1, str(kept_path))
    assert path.read_text() == "another job's" and kept_path.stat().st_size > 0


@parametrise_commands
def test_command_keeps_old_file_after_failed_write(labapp, monkeypatch, command):
    path = get_output_path(command)
    path.write_text("old")
    wrap_write(monkeypatch, path, limit_file_size)
    assert_one_error(labapp(*command.split(), "--overwrite"), 1, "too large")
    assert path.read_text() == "old"


@parametrise_commands
def test_command_cleans_up_after_sigterm(labapp, monkeypatch, command):
    path = get_output_path(command)
    path.write_text("old")
    wrap_write(monkeypatch, path, send_sigterm_on_exit)
    result = labapp(*command.split(), "--overwrite")
    assert not list(Path().rglob("*.part"))
    if result.status == 0:  # a calibration that has been measured is saved, and not cancelled
        assert labapp("info", path, "--json").summary["verdict"] == "good"
    else:
        assert result.status == 1 and "Cancelled" in result.err and path.read_text() == "old"
