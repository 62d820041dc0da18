"""Three hosts, each with Siding and its application, and what runs beside them."""

import re
import signal
import subprocess
import sys
import threading
import time
from itertools import count, cycle

import psutil
import pytest

from tests.faults.cluster import PATIENCE, SESSION_SECONDS
from tests.faults.history import OUTAGE_AFTER, Fault
from tests.faults.load import PARTITIONS
from tests.faults.logs import Logs
from tests.faults.wall_clock import WallClock
from tests.support.instance import SIDING, Instance
from tests.support.process import ROOT, Child, free_port
from tests.support.waiting import wait_until

HOSTS = (0, 1, 2)
DELAYS = [1, 1, 2]
TIERS = [{"delay": "1s", "attempts": 2}, "2s"]
SOURCE = {"PYTHONPATH": f"{ROOT / 'service'}:{ROOT}"}
_REPLAY_SECONDS = 60


def handlers(port):
    """The `handler` setting for each way of attaching."""
    return {
        "http": {"url": f"http://127.0.0.1:{port}/records", "concurrency": 16},
        "batch": {"url": f"http://127.0.0.1:{port}/batch", "batch": 20, "concurrency": 8},
        "plain": {"python": "tests.faults.functions:plain", "concurrency": 16},
        "async": {"python": "tests.faults.functions:coroutine", "concurrency": 16},
        "beside": None,
    }


class Fleet:
    """Like an orchestrator, it starts again whatever ends without being asked to."""

    def __init__(self, directory, cluster, protocol, routes, history):
        self.instances = {}
        self.logs = Logs(history.sightings)
        self._directory = directory
        self._cluster = cluster
        self._routes = routes
        self._history = history
        self._kafka = {"bootstrap.servers": cluster.proxied, "group.protocol": protocol}
        if protocol == "classic":
            self._kafka |= {"session.timeout.ms": SESSION_SECONDS * 1000, "heartbeat.interval.ms": 500}
        self._ports = [free_port() for _ in HOSTS]
        self._numbers = count(1)
        self._all_instances = []
        self._consumer = None
        self._lock = threading.RLock()
        self._healed, self._closed = threading.Event(), threading.Event()
        self._replayer = threading.Thread(target=self._keep_replaying, daemon=True)
        self._supervisor = threading.Thread(target=self._supervise, daemon=True)
        self.clock = WallClock(directory)
        self._servers = [self._serve(host) for host in HOSTS]

    def open(self):
        self.start(HOSTS[0])
        self.start(*HOSTS[1:])
        beside = self._routes["beside"]
        arguments = [self._directory / "beside", self._cluster.direct, beside.source.name, beside.group]
        self._consumer = self._module("consumer", *arguments, PARTITIONS)
        self._supervisor.start()
        self._replayer.start()

    def close(self):
        self._healed.set()
        self._closed.set()
        with self._lock:
            for child in (*self._servers, self._consumer, *(i.process for i in self._all_instances)):
                if child:
                    child.close()
        for instance in self._all_instances:
            try:
                instance.check_log()
            except pytest.fail.Exception as failure:
                self._history.mishaps.append(f"{instance.log_file}: {failure}")

    def start(self, *hosts):
        for instance in [self._launch(host) for host in hosts]:
            instance.wait_until_ready()

    def stop(self, host):
        instance = self._take(host)
        instance.process.signal(signal.SIGTERM)
        if code := instance.exit_code():
            self._history.mishaps.append(f"{instance.log_file}: a stop ended with {code}")
        instance.process.close()

    def kill(self, host):
        """Its workers are left to notice by themselves."""
        self._take(host).kill()

    def kill_application(self, host):
        workers = psutil.Process(self.instances[host].process.pid).children()
        with self._lock:
            for process in (*workers, self._servers[host]):
                self._history.deaths[process.pid] = time.monotonic()
                subprocess.run(["kill", "-9", str(process.pid)], capture_output=True)

    def stop_replaying(self):
        """Not before a replay has moved a record."""
        log = self._directory / "replay.log"
        wait_until(lambda: log.exists() and re.search(r"[1-9]\d* +replayed", log.read_text()), PATIENCE)
        self._healed.set()
        self._replayer.join()

    def replay(self, route):
        """Replays the rejected records. Returns whether the command succeeded."""
        where = ["-c", self._all_instances[0].file, "--route", route.source.name]
        log = self._directory / "replay.log"
        child = Child([SIDING, "dlq", "replay", *where, "--cause", "rejected", "--yes"], log, SOURCE)
        try:
            return child.wait(_REPLAY_SECONDS) == 0
        except subprocess.TimeoutExpired:
            return False
        finally:
            child.close()

    def _launch(self, host):
        routes = [
            self._routes[way].config()
            | {"tiers": TIERS}
            | ({"handler": handler, "outage": {"after": OUTAGE_AFTER}} if handler else {})
            for way, handler in handlers(self._ports[host]).items()
        ]
        environment = SOURCE | self.clock.environment
        environment |= {"JOURNAL": str(self._directory / "handlers"), "FAULT_HOST": str(host)}
        with self._lock:
            file = self._directory / f"siding{next(self._numbers)}-host{host}.yaml"
            self.instances[host] = Instance(file, {"kafka": self._kafka, "routes": routes}, env=environment)
            self._all_instances.append(self.instances[host])
            self.logs.follow(host, self.instances[host].log_file)
            return self.instances[host]

    def _take(self, host):
        with self._lock:
            return self.instances.pop(host)

    def _serve(self, host):
        return self._module("server", self._directory / "handlers", self._ports[host], FAULT_HOST=str(host))

    def _module(self, name, *arguments, **environment):
        command = [sys.executable, "-m", f"tests.faults.{name}", *arguments]
        return Child(command, self._directory / f"{name}.log", environment, ROOT)

    def _supervise(self):
        while not self._closed.wait(0.2):
            self.logs.read()
            with self._lock:
                for host in HOSTS if not self._closed.is_set() else ():
                    if not self._servers[host].running:
                        self._servers[host].close()
                        self._servers[host] = self._serve(host)
                    if (instance := self.instances.get(host)) and not instance.process.running:
                        now = time.monotonic()
                        self._history.faults.append(Fault("unasked exit", now - 1, now, host))
                        self._history.mishaps.append(f"{instance.log_file}: exit {instance.exit_code()}")
                        self._launch(host)

    def _keep_replaying(self):
        for route in cycle(self._routes.values()):
            if self._healed.wait(3):
                return
            self.replay(route)
