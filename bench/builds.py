"""Finds a JDK, and builds each peer when it is first needed or has changed."""

import os
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from bench.processes import ROOT, BenchError
from tests.support.released import released_siding

PEERS = ROOT / "bench" / "peers"
CACHE = ROOT / ".cache" / "bench"


@cache
def jdk():
    """The version and home of the newest JDK."""
    compilers = [shutil.which("javac"), *Path("/usr/lib/jvm").glob("*/bin/javac")]
    if home := os.environ.get("JAVA_HOME"):
        compilers.append(Path(home, "bin", "javac"))
    found = []
    for compiler in {Path(path).resolve() for path in compilers if path and Path(path).exists()}:
        banner = subprocess.run([compiler, "-version"], capture_output=True, text=True).stdout
        found.append((tuple(map(int, re.findall(r"\d+", banner))), compiler.parent.parent))
    if not found or max(found)[0] < (21,):
        raise BenchError(
            "The Java peers need JDK 21 or later: set JAVA_HOME, or choose others with --systems."
        )
    version, home = max(found)
    return ".".join(map(str, version)), home


@cache
def java_peer(name):
    """Returns the class path."""
    project, target = PEERS / name, PEERS / name / "target"
    pom, libraries = project / "pom.xml", target / "dependency"
    sources = [project / "Main.java", PEERS / "Application.java"]
    _build(
        target,
        [pom, *sources],
        ["mvn", "-B", "-q", "-f", pom, "dependency:copy-dependencies", "-DincludeScope=runtime"],
        [
            jdk()[1] / "bin/javac",
            "--release=21",
            "-proc:none",
            "-cp",
            libraries / "*",
            "-d",
            target,
            *sources,
        ],
    )
    return f"{target}:{libraries}/*"


@cache
def faststream():
    """Returns the interpreter."""
    home, pins = CACHE / "faststream", PEERS / "faststream" / "requirements.txt"
    _build(
        home, [pins], [sys.executable, "-m", "venv", home], [home / "bin/pip", "install", "-q", "-r", pins]
    )
    return home / "bin/python"


@cache
def released():
    """Returns the last release's command."""
    try:
        return released_siding()
    except RuntimeError as error:
        raise BenchError(f"Cannot run the release: {error}") from None


def _build(target, inputs, *commands):
    stamp = target / ".built"
    if stamp.exists() and all(path.stat().st_mtime < stamp.stat().st_mtime for path in inputs):
        return
    shutil.rmtree(target, ignore_errors=True)
    for command in commands:
        if not shutil.which(command[0]):
            raise BenchError(f"Building {target.relative_to(ROOT)} needs {command[0]}.")
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode:
            raise BenchError(f"Building {target.relative_to(ROOT)} failed:\n{result.stdout}{result.stderr}")
    stamp.touch()
