"""Child processes that end with their parent, and ports for them to listen on."""

import os
import random
import signal
import socket
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# A watcher in the child's process group kills that group when the parent's end of a pipe closes.
# The kernel closes it however the parent ends, `kill -9` included.
_TETHER = 'exec 3<&0; ( (read -r _ <&3; kill -9 0) >/dev/null 2>&1 & ); exec "$@" </dev/null 3<&-'


class Child:
    """A running command whose output is appended to `log`."""

    def __init__(self, command, log, env=None, cwd=None):
        with open(log, "ab") as output:
            self._process = subprocess.Popen(
                ["sh", "-c", _TETHER, "sh", *map(str, command)],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env=os.environ | (env or {}),
                cwd=cwd,
                start_new_session=True,
            )
        self.pid = self._process.pid

    @property
    def running(self):
        return self._process.poll() is None

    def signal(self, number):
        self._process.send_signal(number)

    def wait(self, timeout=60):
        """Wait for the exit, and return its code."""
        return self._process.wait(timeout)

    def kill(self):
        """Kill the command itself, but not the processes that it started."""
        self.signal(signal.SIGKILL)
        self.wait()

    def close(self):
        """Kill the command and everything that it started."""
        self._process.stdin.close()
        self.kill()


_claims = []


def free_port():
    """A loopback TCP port that stays free for this process, also while its server is restarted.

    It lies below the range from which outgoing connections take their ports, and the UDP port of the
    same number is held as a claim against other callers.
    """
    while True:
        address = ("127.0.0.1", random.SystemRandom().randrange(15000, 32000))
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind(address)
            socket.create_server(address).close()
        except OSError:
            claim.close()
        else:
            _claims.append(claim)
            return address[1]
