"""`siding demo`, which brings its own broker and so needs no Java."""

import os
import pty
import re
import signal
import subprocess
from contextlib import suppress

from rich.text import Text

from tests.support.instance import SIDING


def final_count(output):
    """The records that were sent, and how many had each end."""
    sent, *ends = (int(line.split()[0]) for line in output.rstrip().splitlines()[-6:])
    assert sum(ends) == sent
    return sent, dict(zip(("first", "retry", "rejected", "exhausted", "waiting"), ends, strict=True))


def test_the_demo_tells_its_story_and_its_count_adds_up(tmp_path):
    done = subprocess.run([SIDING, "demo"], capture_output=True, text=True, cwd=tmp_path, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    assert "503 -> waits 1s -> done on attempt 2" in done.stdout
    assert "500 -> waits 1s -> 500 -> waits 2s -> 500 -> waits 4s -> 500 -> DLQ" in done.stdout
    assert (
        "done on attempt 3\norder 12  its events paid and shipped wait for it -> paid done -> shipped done"
        in "\n".join(line for line in done.stdout.splitlines() if line.startswith("order 12 "))
    )
    assert "held in place" in done.stdout
    assert "its first success ended the hold" in done.stdout
    assert "An order that is rejected" not in done.stdout.partition("Now for an outage")[2]
    assert "\x1b" not in done.stdout
    sent, ends = final_count(done.stdout)
    # The outage adds nothing to the DLQ.
    assert (sent, ends["rejected"], ends["exhausted"], ends["waiting"]) == (202, 1, 1, 0)
    assert ends["retry"] > 5
    assert list(tmp_path.iterdir()) == []


def test_the_live_view_fits_a_small_terminal_and_ctrl_c_ends_it():
    ours, theirs = pty.openpty()
    env = {"PATH": os.environ["PATH"], "TERM": "xterm", "COLUMNS": "80", "LINES": "24"}
    demo = subprocess.Popen([SIDING, "demo", "--seconds", "600"], stdout=theirs, stderr=theirs, env=env)
    os.close(theirs)
    output = b""
    try:
        while b"done on attempt 2" not in output:
            output += os.read(ours, 65536)
        demo.send_signal(signal.SIGINT)
        with suppress(OSError):  # how Linux says that the other side has closed
            while more := os.read(ours, 65536):
                output += more
        assert demo.wait(60) == 0
    finally:
        demo.kill()
        os.close(ours)
    assert output.rfind(b"\x1b[?25h") > output.rfind(b"\x1b[?25l"), "the cursor is shown again"
    text = Text.from_ansi(re.sub(r"\x1b\[\?25.|\r", "", output.decode())).plain
    assert "retry topics" in text
    assert "…" not in text, "something was cut to fit"
    assert "..." not in text, "the view is taller than the terminal"
    assert final_count(text)[1]["first"] > 0
