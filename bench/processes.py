"""Starts and ends the processes of a run, and reads what they use."""

import os
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parent.parent


class BenchError(Exception):
    pass


@contextmanager
def running(command, environment, **streams):
    with subprocess.Popen(
        command, cwd=ROOT, env=os.environ | environment, start_new_session=True, **streams
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def usage(process):
    """CPU seconds and resident bytes, summed over the process and its descendants."""
    cpu = resident = 0
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(process.pid)
        for member in [root, *root.children(recursive=True)]:
            cpu += sum(member.cpu_times()[:4])
            resident += member.memory_info().rss
    return cpu, resident
