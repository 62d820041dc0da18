"""The application behind a route, as a test sees it. `fates.py` says how to script it."""

import sys
from collections import Counter

import pytest
import trustme

from tests.support.fates import Stage
from tests.support.process import ROOT, Child, free_port
from tests.support.waiting import wait_until

KINDS = ["http", "batch", "python", "python-async"]

# Runs a test once with each kind of handler, in place of the `kind` fixture's "http".
every_kind = pytest.mark.parametrize("kind", KINDS)


class App:
    """`handler` is the route's `handler` setting that reaches this application."""

    def __init__(self, directory):
        directory.mkdir()
        self.directory = directory
        self.log = directory / "log"
        self._stage = Stage(directory)

    def override(self, script):
        """Treat every record by this script from now on; None gives each its own fate back."""
        self._stage.override(script)

    def release(self):
        """End every `hang`, present and future."""
        self._stage.release()

    def calls(self, origin=None):
        """Every call so far, in the order of their starts, or those of one (partition, offset)."""
        return [call for call in self._stage.calls() if origin in (None, call.origin)]

    def done(self):
        """The origins of the records that succeeded."""
        return {call.origin for call in self._stage.calls() if call.outcome == "done"}

    def repeats(self):
        """The origins of the records for which one attempt was delivered more than once."""
        counts = Counter((call.origin, call.attempt) for call in self._stage.calls())
        return {origin for (origin, _), count in counts.items() if count > 1}

    def wait_for_calls(self, count):
        __tracebackhide__ = True
        wait_until(lambda: len(self._stage.calls()) >= count)
        return self.calls()

    def wait_until_done(self, origins):
        __tracebackhide__ = True
        origins = set(origins)
        try:
            wait_until(lambda: origins <= self.done())
        except AssertionError as error:
            missing = sorted(origins - self.done())
            error.add_note(f"{len(missing)} of {len(origins)} are not done, first {missing[:10]}")
            raise

    def close(self):
        self._stage.close()


class HttpApp(App):
    """A server in its own process. With `tls`, `authority` is the file of the CA that vouches for it."""

    def __init__(self, directory, batch=False, tls=False):
        super().__init__(directory)
        self.port = free_port()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.handler = {"url": f"{self.url}/batch", "batch": 50} if batch else {"url": f"{self.url}/records"}
        self._command = [sys.executable, "-m", "tests.support.server", directory, self.port]
        if tls:
            self.authority, certificate = directory / "ca.pem", directory / "server.pem"
            authority = trustme.CA()
            authority.cert_pem.write_to_path(self.authority)
            authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(certificate)
            self._command.append(certificate)
        self._child = None
        self.start()

    @property
    def running(self):
        return self._child.running

    def start(self):
        """Start, or start again on the same port and with the same journal."""
        if self._child:
            self._child.close()
        self.log.touch()
        earlier = self.log.stat().st_size
        self._child = Child(self._command, self.log, cwd=ROOT)
        wait_until(lambda: b"listening" in self.log.read_bytes()[earlier:])

    def kill(self):
        self._child.close()

    def close(self):
        self.kill()
        super().close()


class PythonApp(App):
    """A module beside its directory, which is where the tests run Siding."""

    def __init__(self, directory, coroutine=False):
        super().__init__(directory)
        module = directory.with_name(f"{directory.name}_handlers.py")
        module.write_text(
            "from tests.support.functions import Functions\n"
            f"functions = Functions({str(directory)!r})\n"
            "def plain(record): functions.plain(record)\n"
            "async def coroutine(record): await functions.coroutine(record)\n"
        )
        self.handler = {"python": f"{module.stem}:{'coroutine' if coroutine else 'plain'}"}


def app_of_kind(kind, directory, **options):
    if kind in ("http", "batch"):
        return HttpApp(directory, batch=kind == "batch", **options)
    return PythonApp(directory, coroutine=kind == "python-async")
