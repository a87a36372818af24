#!/usr/bin/env python3
"""Set Flatlab up in .venv, and open it.

python3 run.py           open the lab
python3 run.py test      run the tests, two at a time; or pytest with any further arguments
python3 run.py gpu       run the GPU tests, then the GPU benchmark
python3 run.py setup     only install

Anything else goes to the flatlab command, as in: python3 run.py train --preset flatness
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
OLDEST_PYTHON = (3, 11)


def install() -> None:
    """Does nothing when the last install was of these same requirements, in this same folder."""
    inputs = b"".join((ROOT / name).read_bytes() for name in ("requirements.txt", "pyproject.toml"))
    wanted = hashlib.sha256(inputs + os.fsencode(ROOT)).hexdigest()
    stamp = ENVIRONMENT / "flatlab-installed"
    if PYTHON.exists() and stamp.exists() and stamp.read_text() == wanted:
        return
    print("Installing into .venv. The first time, PyTorch makes this slow.", file=sys.stderr)
    pip = [str(PYTHON), "-m", "pip"]
    if not PYTHON.exists() or subprocess.call([*pip, "--version"], stdout=subprocess.DEVNULL):
        try:
            venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
        except (OSError, subprocess.CalledProcessError) as error:
            sys.exit(
                f"Could not create .venv ({error}). On Debian or Ubuntu, install python3-venv."
            )
    for arguments in (["-r", "requirements.txt"], ["--no-deps", "-e", "."]):
        if subprocess.call([*pip, "install", *arguments], cwd=ROOT, stdout=sys.stderr):
            sys.exit("The install failed; pip says why above. Mend that, then run this again.")
    stamp.write_text(wanted)


def hand_over(*arguments: str) -> None:
    """Become the environment's Python, so that Ctrl-C and the exit code are its own."""
    command = [str(PYTHON), *arguments]
    if os.name == "nt":
        sys.exit(subprocess.call(command))
    os.execv(PYTHON, command)


def main(arguments: "list[str]") -> None:
    if sys.version_info < OLDEST_PYTHON:
        sys.exit(f"Flatlab needs Python 3.11 or newer, and this is {sys.version.split()[0]}.")
    if arguments in (["-h"], ["--help"]):
        print(__doc__)
        return
    install()
    if arguments[:1] == ["test"]:
        os.chdir(ROOT)
        hand_over("-m", "pytest", *(arguments[1:] or ["-n", "2", "--dist", "worksteal"]))
    elif arguments[:1] == ["gpu"]:
        hand_over(str(ROOT / "benchmarks" / "gpu.py"), *arguments[1:])
    elif arguments != ["setup"]:
        hand_over("-m", "labcore.cli", *arguments)


if __name__ == "__main__":
    main(sys.argv[1:])
