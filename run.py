"""Run labapp, or its tests, from a checkout with nothing but Python installed.

python run.py --simulate    any arguments are passed on to labapp
python run.py --test        any further arguments are passed on to pytest
"""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def run_process(*command: object, cwd: "Path | None" = None) -> int:
    process = subprocess.Popen([str(part) for part in command], cwd=cwd)
    while True:
        try:
            return process.wait()
        except KeyboardInterrupt:
            continue  # the child process received it too, and may need time to save its frames


def find_interpreter() -> list[str]:
    """Return the command for the Python of `.python-version`; it need not be this one."""
    version = (ROOT / ".python-version").read_text().strip()
    if sys.version.startswith(f"{version}."):
        return [sys.executable]
    for program, *options in ([f"python{version}"], ["py", f"-{version}"]):
        if (path := shutil.which(program)) and not run_process(path, *options, "-c", ""):
            return [path, *options]
    sys.exit(f"labapp needs Python {version}. Install it beside this one, and run this again.")


def install_requirements() -> None:
    """Create .venv on first use, and bring it up to date when the requirements change."""
    requirements, stamp = (ROOT / "requirements.txt").read_bytes(), VENV / "requirements.txt"
    if stamp.exists() and stamp.read_bytes() == requirements:
        return
    python = find_interpreter()
    print(f"Installing into {VENV}; the first time, this takes a few minutes.", file=sys.stderr)
    if run_process(*python, "-m", "venv", VENV):
        sys.exit("Python cannot create environments. On Debian or Ubuntu: apt install python3-venv")
    if run_process(PYTHON, "-m", "pip", "install", "--quiet", "-r", "requirements.txt", cwd=ROOT):
        sys.exit("The requirements could not be installed; pip's message is above.")
    stamp.write_bytes(requirements)


def main(arguments: list[str]) -> int:
    install_requirements()
    if arguments[:1] != ["--test"]:
        command = [str(PYTHON), "-m", "labapp", *arguments]
        if sys.platform != "win32":
            os.execv(PYTHON, command)  # so that every signal reaches labapp
        signal.signal(signal.SIGBREAK, signal.default_int_handler)
        return run_process(*command)
    missing_libraries = run_process(PYTHON, "-m", "labapp.diagnostics.qt_libraries", "offscreen")
    return missing_libraries or run_process(
        PYTHON, "-m", "pytest", "-n", "2", *arguments[1:], cwd=ROOT
    )


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
