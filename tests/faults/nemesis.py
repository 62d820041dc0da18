"""The faults. Each method causes one or more, notes them in the history, and undoes them."""

import random
import signal
import time
from contextlib import contextmanager

from tests.faults.cluster import NODES, SESSION_SECONDS
from tests.faults.fleet import DELAYS, HOSTS
from tests.faults.history import Fault
from tests.faults.load import PARTITIONS
from tests.support.waiting import wait_until

_TIMESTAMP_LIMITS = ("message.timestamp.before.max.ms", "message.timestamp.after.max.ms")
_A_DAY_MS = 86_400_000


class Nemesis:
    def __init__(self, cluster, fleet, load, journal, routes, history, seed):
        self._cluster = cluster
        self._fleet = fleet
        self._load = load
        self._journal = journal
        self._routes = list(routes.values())
        self._handled = [route for way, route in routes.items() if way != "beside"]
        self._history = history
        self._random = random.Random(seed)

    def run(self, plan):
        """`plan` says how often each method is called. Outages come first, and the seed orders the rest."""
        names = [name for name, times in plan.items() for _ in range(times)]
        self._random.shuffle(names)
        names.sort(key=lambda name: name != "outage")
        for name in names:
            time.sleep(self._random.uniform(0.2, 1))
            getattr(self, name)()

    def rolling_restart(self):
        for host in HOSTS:
            with self._fault("clean restart"):
                self._fleet.stop(host)
                self._fleet.start(host)

    def scale(self):
        """From three instances to one, and back."""
        hosts = self._random.sample(HOSTS, 2)
        for change, kind in ((self._fleet.stop, "scale down"), (self._fleet.start, "scale up")):
            for host in hosts:
                with self._fault(kind):
                    change(host)
                time.sleep(1)

    def step_clock(self):
        """One way, and then the other."""
        seconds = self._random.choice((-1, 1)) * self._random.randint(3, 10)
        for error, step in ((seconds, seconds), (0, -seconds)):
            with self._fault("clock forward" if step > 0 else "clock back"):
                self._history.clock.append((time.monotonic(), error))
                self._fleet.clock.shift(error)
            time.sleep(2 if error else 0)

    def refuse_writes(self):
        """The topic takes only records that were stamped in the very millisecond of their arrival."""
        route = self._random.choice(self._routes)
        topic = route.topic(self._random.choice(("retry.1s", "retry.2s", "due", "dlq")))
        with self._fault("topic refuses writes"):
            for milliseconds, seconds in ((0, 2), (_A_DAY_MS, 0)):
                for limit in _TIMESTAMP_LIMITS:
                    self._cluster.patiently(
                        lambda limit=limit, value=milliseconds: topic.alter(limit, value) or True
                    )
                time.sleep(seconds)

    def kill(self):
        self._kill(self._random.choice(HOSTS), "kill")

    def kill_after_copy(self):
        """A dead letter is logged when the broker confirms it, which is up to a second before its commit."""
        logs = {host: instance.log_file for host, instance in self._fleet.instances.items()}
        before = {host: log.read_bytes().count(b'"dead letter"') for host, log in logs.items()}
        hosts = wait_until(
            lambda: [h for h, log in logs.items() if log.read_bytes().count(b'"dead letter"') > before[h]]
        )
        self._kill(hosts[0], "kill after a copy")

    def freeze(self):
        process = self._fleet.instances[self._random.choice(HOSTS)].process
        with self._fault("freeze"):
            process.signal(signal.SIGSTOP)
            time.sleep(SESSION_SECONDS + 2)
            process.signal(signal.SIGCONT)

    def cut_connections(self):
        with self._fault("connections cut"):
            self._cluster.proxy.signal(signal.SIGUSR1)
            time.sleep(self._random.uniform(0.2, 1.5))
            self._cluster.proxy.signal(signal.SIGUSR2)

    def kill_leader(self):
        self._cluster.wait_until_whole()
        topic = self._random.choice(self._routes).topic(self._random.choice(("retry.1s", "due")))
        self._kill_node(self._cluster.leader(topic.name, self._random.randrange(PARTITIONS)), "leader killed")

    def kill_coordinator(self):
        self._cluster.wait_until_whole()
        group = self._random.choice(self._handled).group
        self._kill_node(self._cluster.coordinator(group), "coordinator killed")

    def kill_all_brokers(self):
        self._cluster.wait_until_whole()
        with self._fault("all brokers down"):
            self._cluster.kill(NODES)
            self._cluster.launch(NODES)
            self._cluster.wait_until_whole()

    def kill_application(self):
        with self._fault("application killed"):
            self._fleet.kill_application(self._random.choice(HOSTS))

    def outage(self):
        """Every handler fails everything, for longer than all the tiers together.

        It shows only in new records, and these tiers are short, so records must be flowing when it begins.
        """
        self._cluster.wait_for_progress([(route.source, route.group) for route in self._handled])
        with self._fault("outage"):
            self._journal.override("error")
            time.sleep(sum(DELAYS) + 2)
            self._journal.override(None)

    def send_killer(self):
        """A fate rather than a fault, but one that must stay out of the clean stretch."""
        self._load.send_killer(self._random.choice(self._handled).source.name)

    def _kill(self, host, kind):
        with self._fault(kind):
            self._fleet.kill(host)
        self._fleet.start(host)

    def _kill_node(self, node, kind):
        """The next faults strike while the node is coming back."""
        with self._fault(kind):
            self._cluster.kill([node])
            self._cluster.wait_until_replaced(node)
        self._cluster.launch([node])

    @contextmanager
    def _fault(self, kind):
        started = time.monotonic()
        yield
        self._history.faults.append(Fault(kind, started, time.monotonic()))
        print(f"{time.strftime('%T', time.gmtime())} {kind}, {time.monotonic() - started:.1f} s", flush=True)
