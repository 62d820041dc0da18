"""Numbered records at a steady rate. The seed decides each one's bytes and fate."""

import random
import threading
import time
from functools import partial

from confluent_kafka import Producer

from tests.faults.excuses import STALL
from tests.faults.history import Fate, Fault, Sent, digest
from tests.support.fates import fate

PARTITIONS = 6
# A script, its fate, and how many records in a thousand have it.
_SCRIPTS = [
    ("ok", Fate.HEALTHY, 955),
    ("sleep=0.1", Fate.SLOW, 9),
    ("sleep=1", Fate.SLOW, 1),
    ("error ok", Fate.FLAKY, 20),
    ("unavailable error ok", Fate.FLAKY, 7),
    ("reject,once", Fate.MENDABLE, 3),
    ("error", Fate.POISON, 5),
]
_DRAWS = [(script, kind) for script, kind, share in _SCRIPTS for _ in range(share)]
_KEYS = [None, b"", *(b"\xff\0key-%d" % number for number in range(1000))]
# Each of these gets about a record a second in every partition, so that many wait behind a failure.
_HOT_KEYS, _HOT_SHARE = _KEYS[1:13], 0.3
_HEADERS = [[], [], [("null", None), ("empty", b"")], [("twice", b"\xff\0"), ("a b", b"&="), ("twice", b"1")]]
_TICK = 0.05
_STALL_SECONDS = 5


class Load:
    def __init__(self, bootstrap, topics, seed, rate, ordered=()):
        """The routes of the `ordered` topics keep each key in order."""
        self._ordered = ordered
        self.sent = {}
        self.errors = []
        self.stalls = []
        self.count = 0
        self._topics = topics
        self._random = random.Random(seed)
        self.rate = rate
        self._killers = []
        self._enough = None
        # It never gives up, so no record's fate is unknown.
        patient = {"enable.idempotence": True, "delivery.timeout.ms": 0, "reconnect.backoff.max.ms": 1000}
        sizes = {"linger.ms": 50, "queue.buffering.max.messages": 0}
        self._producer = Producer({"bootstrap.servers": bootstrap, "log_level": 0} | patient | sizes)
        self._thread = threading.Thread(target=self._flow, daemon=True)
        self._thread.start()

    def send_killer(self, topic):
        self._killers.append(topic)

    def finish(self, at_least=0):
        self._enough = at_least
        self._thread.join()

    def _flow(self):
        started = time.monotonic()
        while self._enough is None or self.count < self._enough:
            while self.count < (time.monotonic() - started) * self.rate:
                self._send(self._random.choice(self._topics), *self._random.choice(_DRAWS), self._random)
            while self._killers:
                self._send(self._killers.pop(), "die", Fate.KILLER, random.Random(0))
            self._producer.poll(0)
            time.sleep(_TICK)
        if unconfirmed := self._producer.flush(120):
            self.errors.append(f"{unconfirmed} records were never confirmed")

    def _send(self, topic, script, kind, chance):
        key = chance.choice(_HOT_KEYS if chance.random() < _HOT_SHARE else _KEYS)
        headers = chance.choice(_HEADERS)
        value = fate(script) + b"%d;" % self.count + chance.randbytes(chance.randrange(100))
        sent = Sent(
            kind, digest(key, value, headers), key if topic in self._ordered else None, time.monotonic()
        )
        report = partial(self._confirmed, topic, sent)
        self._producer.produce(topic, value, key, chance.randrange(PARTITIONS), report, headers=headers)
        self.count += 1

    def _confirmed(self, topic, sent, error, message):
        origin = topic, message.partition(), message.offset()
        if error or origin in self.sent:
            self.errors.append(f"Kafka failed a source record at {origin}: {error or 'offset given twice'}")
        else:
            self.sent[origin] = sent
            if (waited := message.latency()) > _STALL_SECONDS:
                self._note_stall(time.monotonic() - waited, time.monotonic())

    def _note_stall(self, started, ended):
        if self.stalls and started <= self.stalls[-1].ended:
            started = min(started, self.stalls.pop().started)
        self.stalls.append(Fault(STALL, started, ended))
