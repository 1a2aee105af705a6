"""Runs commands in one warm worker process, under a cap on time and memory."""

import contextlib
import io
import multiprocessing
import os
import re
import shutil
import tempfile
import time
import traceback
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import psutil

from tests.fuzzing.mutations import mutate_content

TIMEOUT_S = 30.0
MAX_EXTRA_MEMORY_BYTES = 1_000_000_000
STARTUP_TIMEOUT_S = 150.0
WORK_ENTRY_POINTS = (
    "models.solve.solve",  # labapp.reconstruction must be imported after this is patched
    "models.sisprnet.reconstructor.select_runtime",
    "labapp.acquisition.run.CaptureSequencer",
)
"""By the time one of these is called, the command has read its inputs, and is stopped."""


class CommandOutcome(NamedTuple):
    command: str
    status: str
    """accepted, rejected, traceback, crash, timeout or memory."""
    detail: str = ""

    @property
    def is_failure(self) -> bool:
        return self.status not in ("accepted", "rejected")


class WorkStarted(BaseException):
    """Passes through the commands' error handling."""


class Fuzzer(contextlib.AbstractContextManager):
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._start_worker()

    def __exit__(self, *_) -> None:
        self._stop_worker()

    def run_variant(self, name: str, seed: int) -> tuple[bytes, list[CommandOutcome]]:
        content = mutate_content(self.samples[name].read_bytes(), seed)
        return content, self.run_commands(name, content)

    def run_commands(self, name: str, content: bytes) -> list[CommandOutcome]:
        """Run every command that reads the sample `name`, on `content` instead."""
        outcomes = []
        for command in self._commands[name]:
            directory = Path(tempfile.mkdtemp(dir=self._directory))
            (directory / name).write_bytes(content)
            arguments = [self._expand_argument(word, directory / name) for word in command.split()]
            outcomes.append(CommandOutcome(command, *self._run_command(arguments, directory)))
            shutil.rmtree(directory, ignore_errors=True)
        return outcomes

    def _expand_argument(self, word: str, damaged: Path) -> str:
        return re.sub(r"{(.*)}", lambda name: str(self.samples.get(name[1], damaged)), word)

    def _run_command(self, arguments: list[str], directory: Path) -> tuple[str, str]:
        process = psutil.Process(self._worker_pid)
        max_bytes = process.memory_info().rss + MAX_EXTRA_MEMORY_BYTES
        deadline = time.monotonic() + TIMEOUT_S
        self._pipe.send((arguments, directory))
        try:
            while not self._pipe.poll(0.02):
                if process.memory_info().rss > max_bytes:
                    raise MemoryError
                if time.monotonic() > deadline:
                    raise TimeoutError
            return self._pipe.recv()
        except (MemoryError, EOFError, OSError, psutil.Error) as error:
            self._stop_worker()
            self._start_worker()
            return {MemoryError: "memory", TimeoutError: "timeout"}.get(type(error), "crash"), ""

    def _start_worker(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, worker_end = context.Pipe()
        self._worker = context.Process(target=run_worker, args=(worker_end, self._directory))
        self._worker.start()
        worker_end.close()
        if not self._pipe.poll(STARTUP_TIMEOUT_S):
            self._stop_worker()
            raise TimeoutError(f"the worker did not start within {STARTUP_TIMEOUT_S} s")
        self._worker_pid, self.samples, self._commands = self._pipe.recv()

    def _stop_worker(self) -> None:
        self._worker.kill()
        self._worker.join()
        self._pipe.close()


def run_worker(pipe, directory: Path) -> None:
    """The worker: writes the samples once, then runs each command that it receives."""
    import platformdirs
    import torch

    torch.set_num_threads(1)
    for kind in ("config", "data", "log", "cache"):
        setattr(platformdirs, f"user_{kind}_path", lambda *_, **__: directory / "home")
    from labapp.cli import main
    from tests.fuzzing.samples import COMMANDS, write_samples

    paths = {name: directory / name for name in COMMANDS}
    if not all(path.exists() for path in paths.values()):
        write_samples(directory)
    for name in WORK_ENTRY_POINTS:
        mock.patch(name, stop_command).start()
    pipe.send((os.getpid(), paths, COMMANDS))
    while True:
        arguments, working_directory = pipe.recv()
        with contextlib.chdir(working_directory):
            outcome = call_command(main, arguments)
        pipe.send(outcome)


def call_command(main, arguments: list[str]) -> tuple[str, str]:
    output = io.StringIO()
    try:
        with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
            main(arguments)
    except WorkStarted:
        pass
    except SystemExit as end:
        if end.code:
            return "rejected", output.getvalue()[-500:]
    except Exception:
        return "traceback", traceback.format_exc(limit=-6)
    return "accepted", ""


def stop_command(*_, **__):
    raise WorkStarted
