import os
import subprocess
import sys
import tempfile

import pytest

from labapp.locks import BusyError, get_bench_key, hold_file_lock, hold_lock, is_being_written

SECOND_ACCOUNT = """
import os, subprocess, sys
from labapp.locks import BusyError, get_bench_key, hold_lock
os.chdir(os.environ["LABAPP_LOCK_DIRECTORY"])
os.environ["LABAPP_LOCK_DIRECTORY"] = "."  # its parents are private to the first account
if sys.platform != "win32" and os.getuid() == 0:
    os.setuid(65534)
for _ in sys.stdin:
    try:
        with hold_lock(get_bench_key("left"), 0):
            print("opened", flush=True)
    except BusyError:
        print("busy", flush=True)
"""


def test_lock_excludes_second_account_only_while_held(tmp_path, monkeypatch):
    """Without root, the second process has the same account, but no write access either."""
    tmp_path.chmod(0o1777)
    monkeypatch.setenv("LABAPP_LOCK_DIRECTORY", str(tmp_path))
    command, pipe = [sys.executable, "-c", SECOND_ACCOUNT], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as second:

        def try_second_account():
            print(file=second.stdin, flush=True)
            return second.stdout.readline().strip()

        previous_umask = os.umask(0o077)
        with hold_lock(get_bench_key("left")):
            os.umask(previous_umask)
            [lock_path] = tmp_path.iterdir()
            lock_path.chmod(lock_path.stat().st_mode & 0o555)
            assert try_second_account() == "busy"
        assert try_second_account() == "opened"


def test_lock_is_independent_of_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.delenv("LABAPP_LOCK_DIRECTORY")
    key = get_bench_key(f"test of process {os.getpid()}")
    with hold_lock(key):
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
        for name in ("TMP", "TEMP", "TMPDIR"):
            monkeypatch.setenv(name, str(tmp_path))
        with pytest.raises(BusyError), hold_lock(key, 0):
            pass


def test_file_lock_follows_rename_and_link(tmp_path):
    original, renamed, link = (tmp_path / name for name in ("original", "renamed", "link"))
    original.touch()
    with hold_file_lock(original):
        original.rename(renamed)
        os.link(renamed, link)
        original.touch()
        assert [is_being_written(path) for path in (original, renamed, link)] == [False, True, True]
    assert not is_being_written(renamed)
