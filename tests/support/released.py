"""The last release, installed from this repository's history into an environment of its own."""

import fcntl
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

from tests.support.process import ROOT

COMMIT = "edfbcccd19806c87710f28c8a66b8886affa35a4"


class NotInHistory(RuntimeError):
    pass


def released_siding() -> Path:
    """The release's `siding` command, which the first caller installs."""
    home = ROOT / ".cache" / f"released-{COMMIT[:7]}"
    home.parent.mkdir(exist_ok=True)
    # An environment cannot be moved into place, so a mark tells a whole one from an interrupted one.
    installed = home / ".installed"
    with open(f"{home}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (installed.exists() and (home / "bin/python").exists()):
            _install(home)
            installed.touch()
    return home / "bin/siding"


def _install(home: Path) -> None:
    git = ["git", "-C", ROOT]
    if (
        not shutil.which("git")
        or subprocess.run([*git, "show", "-s", COMMIT], capture_output=True).returncode
    ):
        raise NotInHistory(f"the release needs git, and a checkout whose history has {COMMIT[:7]}")
    with tempfile.TemporaryDirectory(prefix="siding-released-") as directory:
        archive, source = Path(directory, "source.zip"), Path(directory, "source")
        _run([*git, "archive", "--output", archive, COMMIT])
        shutil.unpack_archive(archive, source)
        venv.create(home, symlinks=True, clear=True)
        pip = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--python", home]
        # Its own constraints: today's may name a Kafka client that it does not run with.
        _run([*pip, "install", "--constraint", source / "constraints.txt", source])


def _run(command: list[str | Path]) -> None:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise RuntimeError(f"installing the release failed:\n{done.stdout[-3000:]}")
