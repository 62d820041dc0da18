"""The faults. Each method causes one or more, notes them in the history, and undoes them.

The first fault of a kind lasts until a sign shows that it took effect.
"""

import itertools
import random
import signal
import time
from contextlib import contextmanager

from siding.core.delivery.crash import RECOVERY_CALLS, RECOVERY_SECONDS
from tests.faults.cluster import NODES, PATIENCE, SESSION_SECONDS
from tests.faults.excuses import QUIET_KILL
from tests.faults.fleet import DELAYS, HOSTS
from tests.faults.history import Fault, Sign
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
        self._witnessed = set()
        self._victims = itertools.cycle(HOSTS)

    def run(self, plan):
        """`plan` says how often each method is called. The seed orders the calls."""
        names = [name for name, times in plan.items() for _ in range(times)]
        self._random.shuffle(names)
        for name in names:
            time.sleep(self._random.uniform(0.2, 1))
            getattr(self, name)()

    def rolling_restart(self):
        for host in HOSTS:
            with self._fault("clean restart", host):
                self._fleet.stop(host)
                self._fleet.start(host)

    def scale(self):
        """From three instances to one, and back."""
        hosts = self._random.sample(HOSTS, 2)
        for change, kind in ((self._fleet.stop, "scale down"), (self._fleet.start, "scale up")):
            for host in hosts:
                with self._fault(kind, host):
                    change(host)
                time.sleep(1)

    def step_clock(self):
        """One way, and then the other."""
        seconds = self._random.choice((-1, 1)) * self._random.randint(3, 10)
        for error, step in ((seconds, seconds), (0, -seconds)):
            with self._fault("clock forward" if step > 0 else "clock back"):
                self._history.clock.append((time.monotonic(), error))
                self._fleet.clock.shift(error)
            if error:
                stepped = time.monotonic()
                time.sleep(2)
                self._witness(Sign.CLOCK, stepped)

    def refuse_writes(self):
        """The topic takes only records that were stamped in the very millisecond of their arrival."""
        route = self._random.choice(self._routes)
        topic = route.topic(self._random.choice(("retry.1s", "retry.2s", "due", "dlq")))
        with self._fault("topic refuses writes") as started:
            self._limit_timestamps(topic, 0)
            time.sleep(2)
            self._witness(Sign.REFUSAL, started)
            self._limit_timestamps(topic, _A_DAY_MS)

    def kill(self):
        self._kill(self._random.choice(HOSTS), "kill")

    def kill_quietly(self):
        """Each host in turn, at any moment between two commits, once the last kill's recovery has passed."""
        if any(fault.kind == QUIET_KILL for fault in self._history.faults):
            time.sleep(
                max(RECOVERY_SECONDS, RECOVERY_CALLS * len(self._routes) * PARTITIONS / self._load.rate)
            )
        time.sleep(self._random.random())
        self._kill(next(self._victims), QUIET_KILL)

    def kill_after_copy(self):
        """A dead letter is logged when the broker confirms it, which is up to a second before its commit."""
        self._fleet.logs.read()
        self._kill(self._wait_for(Sign.DEAD_LETTER, time.monotonic()), "kill after a copy")

    def freeze(self):
        host = self._random.choice(HOSTS)
        process = self._fleet.instances[host].process
        with self._fault("freeze", host) as started:
            process.signal(signal.SIGSTOP)
            time.sleep(SESSION_SECONDS + 2)
            if Sign.LOST not in self._witnessed:
                self._wait_for_handlers()  # which takes the others' having its partitions
            process.signal(signal.SIGCONT)
        self._witness(Sign.LOST, started)

    def cut_connections(self):
        with self._fault("connections cut"):
            seconds = self._random.uniform(0.2, 1.5)
            wait_until(lambda: self._cluster.cut_connections(seconds))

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
        host = self._random.choice(HOSTS)
        with self._fault("application killed", host) as started:
            self._fleet.kill_application(host)
        self._witness(Sign.WORKER_DIED, started)

    def outage(self):
        """Every handler fails everything, for longer than all the tiers together.

        It shows only in new records, and these tiers are short, so records must be flowing when it begins.
        """
        with self._fault("outage") as started:
            self._journal.override("error")
            time.sleep(sum(DELAYS) + 2)
            self._witness(Sign.HOLD, started)
            self._journal.override(None)
            self._wait_for_handlers()  # a hold lasts until a probe succeeds

    def send_killer(self):
        """A fate rather than a fault, but one that must stay out of the clean stretch."""
        self._load.send_killer(self._random.choice(self._handled).source.name)

    def catch_killer(self):
        """No other fault strikes until it is in the DLQ."""
        sent = time.monotonic()
        self.send_killer()
        self._wait_for(Sign.KILLER_CAUGHT, sent)

    def _limit_timestamps(self, topic, milliseconds):
        for limit in _TIMESTAMP_LIMITS:
            self._cluster.patiently(lambda limit=limit: topic.alter(limit, milliseconds) or True)

    def _wait_for_handlers(self):
        self._cluster.wait_for_progress([(route.source, route.group) for route in self._handled])

    def _witness(self, sign, since):
        if sign not in self._witnessed:
            self._wait_for(sign, since)
            self._witnessed.add(sign)

    def _wait_for(self, sign, since):
        """Returns the host that showed it first."""
        try:
            return wait_until(lambda: self._fleet.logs.hosts_with(sign, since), PATIENCE)[0]
        except AssertionError:
            raise AssertionError(f"no log shows {sign}") from None

    def _kill(self, host, kind):
        with self._fault(kind, host):
            self._fleet.kill(host)
        self._fleet.start(host)

    def _kill_node(self, node, kind):
        """The next faults strike while the node is coming back."""
        with self._fault(kind):
            self._cluster.kill([node])
            self._cluster.wait_until_replaced(node)
        self._cluster.launch([node])

    @contextmanager
    def _fault(self, kind, host=None):
        started = time.monotonic()
        yield started
        self._history.faults.append(Fault(kind, started, time.monotonic(), host))
        print(f"{time.strftime('%T', time.gmtime())} {kind}, {time.monotonic() - started:.1f} s", flush=True)
