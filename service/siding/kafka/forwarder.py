"""Writes copies, and finishes each record once the broker has confirmed its copy."""

import asyncio
from collections.abc import Callable
from functools import partial
from itertools import groupby
from operator import attrgetter

import structlog
from confluent_kafka import KafkaError

from siding.core import stubs
from siding.core.headers import UNREADABLE
from siding.core.names import Names
from siding.core.record import History
from siding.core.retry.policy import Forward
from siding.core.stats import RouteStats
from siding.kafka.clients import KafkaClients
from siding.kafka.producer import too_large

log = structlog.get_logger()

# Copies that are going to wait anyway are written together, which costs Siding and the broker far less.
_GATHER_SECONDS = 0.05
_RETRY_SECONDS = 1.0
# Near a topic's usual limit, a record may have fitted its source only because it was compressed.
_ALONE_FROM_BYTES = 1_000_000

_topic, _partition = attrgetter("topic"), attrgetter("partition")


class Forwarder:
    def __init__(
        self, kafka: KafkaClients, names: Names, stats: RouteStats, commit_soon: Callable[[], None]
    ) -> None:
        self._kafka = kafka
        self._names = names
        self._stats = stats
        self._commit_soon = commit_soon
        self._gathered: list[Forward] = []
        self._confirmed: list[Forward] = []
        self._refused: list[tuple[Forward, bool]] = []
        self._log = log.bind(topic=names.source, group=names.group)

    def forward(self, moves: list[Forward]) -> None:
        due, prompt = self._names.due, []
        for move in moves:
            move.record.partition.busy += 1
            if move.topic == due:
                prompt.append(move)
            else:
                if not self._gathered:
                    asyncio.get_running_loop().call_later(_GATHER_SECONDS, self._write_gathered)
                self._gathered.append(move)
        if prompt:
            self._write_new(prompt)

    def _write_gathered(self) -> None:
        gathered, self._gathered = self._gathered, []
        self._write_new([move for move in gathered if move.record.partition.owned])

    def _write_new(self, moves: list[Forward]) -> None:
        ordinary = []
        for move in moves:
            if move.record.headers == UNREADABLE:
                ordinary.append(stubs.stub(move, self._names))
            elif move.record.size >= _ALONE_FROM_BYTES:
                self._write([move], True)
            else:
                ordinary.append(move)
        self._write(ordinary, False)

    def _write(self, moves: list[Forward], alone: bool) -> None:
        kafka, reported = self._kafka, self._reported
        writer = kafka.lone_writer if alone else kafka.writer
        for topic, to_topic in groupby(moves, _topic):
            count = kafka.cluster.known[topic].partitions
            writer.write((topic, move.copy(count), partial(reported, move, alone)) for move in to_topic)

    def _reported(self, move: Forward, alone: bool, error: KafkaError | None, _: object) -> None:
        if error is not None:
            self._failed(move, alone, error)
            return
        if not self._confirmed:
            asyncio.get_running_loop().call_soon(self._finish_confirmed)
        self._confirmed.append(move)

    def _finish_confirmed(self) -> None:
        moves, self._confirmed = self._confirmed, []
        for partition, group in groupby([move.record for move in moves], _partition):
            records = list(group)
            partition.busy -= len(records)
            partition.finish(records)
        for move in moves:
            if move.history is not None and move.history.reason:
                self._announce(move.history)
            if move.commit_at_once:
                self._commit_soon()

    def _failed(self, move: Forward, alone: bool, error: KafkaError) -> None:
        if not move.record.partition.owned:
            return
        # The broker refuses a batch as a whole, so only a record that is refused alone is too large.
        if too_large(error) and not alone:
            self._write([move], True)
            return
        self._stats.forward_errors[error.name()] += 1
        if too_large(error) and not (move.dead and move.dead.stub):
            self._write([stubs.stub(move, self._names)], False)
            return
        self._log.error(
            "a copy was refused; its record stays uncommitted and the copy is tried again",
            to=move.topic,
            error=f"{error.name()}: {error.str()}",
        )
        if not self._refused:
            asyncio.get_running_loop().call_later(_RETRY_SECONDS, self._write_refused)
        self._refused.append((move, alone))

    def _write_refused(self) -> None:
        refused, self._refused = self._refused, []
        for move, alone in refused:
            if move.record.partition.owned:
                self._write([move], alone)

    def _announce(self, dead: History) -> None:
        self._stats.dead(dead)
        self._log.warning(
            "dead letter",
            partition=dead.partition,
            offset=dead.offset,
            cause=dead.cause,
            reason=dead.reason,
            attempts=dead.attempts,
        )
