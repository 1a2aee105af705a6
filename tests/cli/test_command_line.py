import errno
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager, nullcontext, redirect_stderr
from pathlib import Path
from unittest.mock import Mock

import h5py
import numpy as np
import pytest
import torch

from labapp import Bench, signals
from labapp.cli import main
from labapp.cli.output import print_summary, print_to_stderr, show_progress
from labapp.cli.streams import configure_streams
from labapp.errors import InputError
from labapp.export import figures
from labapp.formatting import format_command
from labapp.storage import calibrations
from labapp.storage.atomic_write import OutputFile
from models.common.progress import Progress

FORMATS = Path(__file__).parents[1] / "formats"
STOP_SIGNALS = ["SIGINT", "SIGTERM", "SIGBREAK" if sys.platform == "win32" else "SIGHUP"]


@pytest.fixture
def run_as_command(labapp, monkeypatch):
    """Runs a function in place of the body of `labapp info`."""

    def run_function(function):
        monkeypatch.setattr(calibrations, "read_calibration", lambda _: function())
        monkeypatch.setattr("labapp.storage.hdf5.translate_read_errors", nullcontext)
        return labapp("info", FORMATS / "calibration-1.h5")

    return run_function


def test_arguments_are_not_expanded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("b1.csv").write_text("old")
    arguments = [
        "labapp",
        "export",
        str(FORMATS / "dataset-1.h5"),
        "--out",
        "b[1].csv",
        "--overwrite",
    ]
    monkeypatch.setattr(sys, "argv", arguments)
    with pytest.raises(SystemExit, match="0"):
        main()
    assert Path("b1.csv").read_text() == "old" and Path("b[1].csv").exists()


def test_redirected_output_is_utf8():
    command = [sys.executable, "-m", "labapp", "info", "π日本\udce9.h5"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    process = subprocess.run(command, capture_output=True, env=environment, stdin=subprocess.PIPE)
    assert process.returncode == 2
    assert process.stderr.decode().strip() == "Error: There is no file at π日本\\udce9.h5."


def test_summary_escapes_undecodable_bytes(monkeypatch):
    monkeypatch.setattr(sys, "stdout", stdout := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    with configure_streams():
        print_summary({"file": "π\udce9"}, as_json=False)
    stdout.flush()
    assert stdout.buffer.getvalue().decode().split() == ["file", "π\\udce9"]


def test_json_summary_is_strict(capsys):
    values = [float("nan"), np.float32("inf"), np.array([1.5, -np.inf]), np.True_, np.int64(3)]
    print_summary({"values": values, "file": Path("a")}, as_json=True)
    summary = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert summary == {"values": [None, None, [1.5, None], True, 3], "file": "a"}


def test_progress_and_usage_errors_show_markup_as_text(labapp, capsys, monkeypatch):
    text = "[/x][bold]y"
    assert text in labapp(text).err
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TTY_INTERACTIVE", "1")
    with show_progress() as on_progress:
        on_progress(Progress(text, 0, 2))
    assert text in capsys.readouterr().err


def test_figure_shows_undecodable_name(tmp_path):
    phases = {"lpr": [np.zeros((4, 4))]}
    figure = figures.create_comparison(phases, {"lpr": [1, 2]}, "latin\udce9 $\\frac{$.h5")
    figures.save_figure(figure, OutputFile(tmp_path / "figure.png"))
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")


def test_format_command_survives_shell():
    arguments = ["a b", "$HOME `id` {a,b}", "it's", "~", "*"]
    if sys.platform == "win32":
        expected = """"a b" '$HOME `id` {a,b}' "it's" "~" "*" --out C:\\a.h5"""
        assert format_command([*arguments, "--out", "C:\\a.h5"]) == expected
    else:
        arguments += ['"\\', "latin\udce9$x.h5", "line\nbreak"]
        command = format_command(["printf", "%s\\0", *arguments]).encode()
        printed = subprocess.check_output(["sh", "-c", command])
        assert os.fsdecode(printed).split("\0")[:-1] == arguments


@pytest.mark.parametrize("name", STOP_SIGNALS)
def test_stop_signal_cancels_and_lets_cleanup_finish(run_as_command, name):
    signal_number, steps = getattr(signal, name), []

    def run_job():
        try:
            signal.raise_signal(signal_number)
        finally:
            signal.raise_signal(signal_number)
            steps.append("cleaned up")

    previous = signal.signal(signal_number, signal.SIG_DFL)
    result = run_as_command(run_job)
    assert signal.signal(signal_number, previous) == signal.SIG_DFL
    assert (result.status, result.err, steps) == (1, "Cancelled.\n", ["cleaned up"])


def test_console_close_event_calls_stop_callback(monkeypatch):
    monkeypatch.setattr(signals, "CLEANUP_TIMEOUT_S", 0)
    calls = []
    with signals.handle_stop_signals(lambda: calls.append(threading.current_thread())):
        assert not signals.handle_console_event(0)
        thread = threading.Thread(target=signals.handle_console_event, args=[2])
        thread.start()
        thread.join()
    assert calls == [threading.main_thread()]


@pytest.mark.parametrize(
    "command", ["acquire --count 2 --exposure-ms 2 --frame-px 128", "calibrate --steps settling"]
)
def test_closed_terminal_leaves_devices_in_safe_state(labapp, monkeypatch, command):
    set_safe_state, activate_light_source = Bench.set_safe_state, Bench.activate_light_source
    calls = []
    signal_number = getattr(signal, STOP_SIGNALS[-1])

    @contextmanager
    def receive_signal_while_in_use(bench, light):
        with activate_light_source(bench, light):
            signal.raise_signal(signal_number)
            print_to_stderr("to a closed terminal")
            yield

    monkeypatch.setattr(Bench, "activate_light_source", receive_signal_while_in_use)
    monkeypatch.setattr(Bench, "set_safe_state", lambda bench: calls.append(set_safe_state(bench)))
    previous = signal.signal(signal_number, signal.SIG_DFL)
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with os.fdopen(write_descriptor, "w") as stderr, redirect_stderr(stderr):
        result = labapp(*command.split(), "--simulate", "--out", "out.h5")
    signal.signal(signal_number, previous)
    assert result.status == 1 and calls and not list(Path().glob("*.part"))


def test_failing_stdout_gives_one_message(labapp, monkeypatch):
    class FullDisk(io.StringIO):
        def flush(self):
            raise OSError(errno.ENOSPC, "No space left")

    monkeypatch.setattr(sys, "stdout", FullDisk())
    result = labapp("--version")
    assert result.status == 1 and result.err.count("No space left") == 1


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 8 bytes."),
        RuntimeError("DefaultCPUAllocator: not enough memory: you tried to allocate 8 bytes."),
        torch.OutOfMemoryError("CUDA out of memory."),
    ],
)
def test_allocation_failure_gives_one_message(run_as_command, error):
    result = run_as_command(Mock(side_effect=error))
    assert result.status == 1 and result.err.startswith("Error: Out of memory.")


def generate_damaged_variants(content):
    for size in (0, 7, 2000, len(content) // 2, len(content) - 1):
        yield content[:size]
    for offset in range(0, 10240, 1024):
        yield content[:offset] + bytes(512) + content[offset + 512 :]


@pytest.mark.parametrize("kind", ["dataset", "result", "calibration"])
def test_info_and_verify_report_damage_in_one_line(labapp, kind):
    for content in generate_damaged_variants((FORMATS / f"{kind}-1.h5").read_bytes()):
        Path("damaged.h5").write_bytes(content)
        for command in ("info", "verify"):
            result = labapp(command, "damaged.h5", "--json")
            if result.status:
                assert result.err.count("\n") == 1 and "damaged.h5" in result.err


@pytest.mark.parametrize("command", ["info", "verify"])
@pytest.mark.parametrize("kind", ["dataset", "result", "calibration", None])
def test_info_and_verify_reject_file_without_content(labapp, command, kind):
    with h5py.File("empty.h5", "w") as file:
        file.attrs.update(format=f"labapp {kind}" if kind else [1, 2], format_version=1)
    for path in ("empty.h5", "missing.h5", ".", "x" * 300):
        result = labapp(command, path)
        assert result.status == 2 and result.err.count("\n") == 1


@pytest.mark.parametrize("record", ['{"created": ', "text", 5, [1, 2], "{}"])
def test_calibration_reader_reports_invalid_record_with_remedy(tmp_path, record):
    path = Path(shutil.copyfile(FORMATS / "calibration-1.h5", tmp_path / "calibration.h5"))
    with h5py.File(path, "r+") as file:
        file.attrs["record"] = record
    with pytest.raises(InputError, match=r"is damaged.*create it again"):
        calibrations.read_calibration(path)
