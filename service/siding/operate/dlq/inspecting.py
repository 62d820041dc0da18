"""What is told of a dead letter."""

import json
from typing import Any

from msgspec import Struct

from siding.core import display, headers
from siding.core.display import Shown
from siding.core.dlq.dead_letter import DeadLetter, DeadLetterId
from siding.core.dlq.problems import Problem
from siding.core.headers import Headers
from siding.core.record import Record
from siding.core.state import Skip
from siding.operate.dlq.origins import fetch_origins, history_of
from siding.operate.dlq.search import find
from siding.operate.dlq.topic import Dlq
from siding.operate.route_admin import RouteAdmin


class Decision(Struct):
    action: str
    by: str
    at: int


class Payload(Struct):
    key: bytes | None
    value: bytes | None
    headers: Headers
    shown: Shown  # the value
    undecoded: str = ""  # why the route's schema did not decode it

    def exact(self) -> dict[str, Any]:
        """For JSON, without loss."""
        pairs = [{"key": name} | display.exact("value", raw) for name, raw in self.headers]
        decoded = {"data": json.loads(self.shown.text)} if self.shown.format == "avro" else {}
        return {
            **display.exact("key", self.key),
            **display.exact("value", self.value),
            **decoded,
            "headers": pairs,
        }


class Detail(Struct):
    summary: dict[str, Any]
    decisions: list[Decision]
    payload: Payload | None


def summary(dlq: Dlq, letter: DeadLetter) -> dict[str, Any]:
    """Topic, partition, offset and timestamp are the origin's."""
    history, decisions = history_of(dlq.admin, letter), dlq.decisions(letter)
    return {
        "id": str(letter.id),
        "state": decisions[-1].action if decisions else "pending",
        "dead_at": letter.timestamp,
        "topic": history.topic,
        "partition": history.partition,
        "offset": history.offset,
        "timestamp": history.timestamp,
        "group": headers.text(letter.named.get("siding-group")) or None,
        "cause": history.cause,
        "reason": history.reason,
        "attempts": history.attempts,
        "replays": history.replays,
        "first_failed_at": history.first_failed_at or None,
        "error": history.error,
        "stub": history.stub,
        "tool": letter.tool,
    }


def problem_summary(problem: Problem) -> dict[str, Any]:
    fields = ("count", "cause", "error", "first_seen", "last_seen")
    return {name: getattr(problem, name) for name in fields} | {"example": str(problem.example)}


class Payloads:
    def __init__(self, admin: RouteAdmin) -> None:
        self._admin = admin
        self._decoding = None
        if admin.route.schema_:
            # Importing fastavro takes a noticeable part of start-up.
            from siding.operate.dlq.decoding import Decoding

            self._decoding = Decoding(admin.route, admin.route.schema_)

    async def of(self, letter: DeadLetter) -> Payload | None:
        """None for a stub whose origin is gone."""
        key, value, users = letter.key, letter.value, letter.user_headers()
        if letter.history().stub:
            [origin] = await fetch_origins(self._admin, [letter])
            if origin is None:
                return None
            key, value, users = origin.key, origin.value, headers.unpack(origin.headers)
        decoded: Shown | str = ""
        if self._decoding and value is not None:
            record = Record(letter.partition, letter.offset, 0, key, value, headers.pack(users), len(value))
            decoded = await self._decoding.show(record)
        if isinstance(decoded, Shown):
            return Payload(key, value, users, decoded)
        return Payload(key, value, users, display.show(value), decoded)


async def detail(dlq: Dlq, id: DeadLetterId) -> Detail:
    letter = await find(dlq, id)
    told = summary(dlq, letter)
    decisions = [Decision(mark.action, mark.by, mark.at) for mark in dlq.decisions(letter)]
    skips = [
        Decision("skipped", entry.by, entry.at)
        for entry in dlq.admin.state.entries.values()
        if isinstance(entry, Skip) and told["cause"] == "skipped"
        if entry.partition == told["partition"] and entry.first <= told["offset"] <= entry.last
    ]
    return Detail(told, skips + decisions, await Payloads(dlq.admin).of(letter))
