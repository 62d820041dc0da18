"""What the page may ask for. Each answer comes from `siding.operate`."""

import asyncio
import heapq
from collections.abc import Callable, Coroutine
from operator import attrgetter
from typing import Annotated, Any, Literal, TypeVar

from msgspec import Meta, Struct, structs

from siding import clock
from siding.config.models import Route
from siding.core import display
from siding.core.dlq.dead_letter import DeadLetter
from siding.core.dlq.problems import Problems
from siding.core.dlq.selection import Selection
from siding.core.errors import SetupError, SidingError
from siding.operate import pausing, skipping, status
from siding.operate.arguments import parse_id, parse_offsets, parse_time
from siding.operate.dlq import inspecting
from siding.operate.dlq.search import Search
from siding.operate.dlq.settling import Discard, Replay, Settling
from siding.operate.dlq.topic import Dlq
from siding.operate.route_admin import OperatorClients, RouteAdmin

Parsed = TypeVar("Parsed")

_LISTED = 100
_SHOWN_CHARACTERS = 200_000


class Request(Struct, forbid_unknown_fields=True):
    """Each kind of request uses some of these. Empty text means unset."""

    route: str = ""
    partition: int | None = None
    offsets: str = ""
    topic: str = ""
    since: str = ""
    until: str = ""
    cause: str = ""
    error: str = ""
    key: str = ""
    id: str = ""
    all: bool = False
    ends: dict[int, int] | None = None
    action: Literal["replay", "discard"] = "replay"
    rate: Annotated[int, Meta(ge=1, le=10**9)] | None = None
    confirmed: bool = False

    def selection(self) -> Selection:
        def time(text: str) -> int | None:
            return _parsed(lambda text: parse_time(text, clock.now().wall_ms), text) if text else None

        return Selection(
            since=time(self.since),
            until=time(self.until),
            causes=[self.cause] if self.cause else [],
            error=self.error or None,
            key=self.key or None,
            ids=[_parsed(parse_id, self.id)] if self.id else [],
            ends=self.ends,
        )


class _Job:
    """A replay or discard, which goes on though the page is closed."""

    def __init__(self, work: Settling) -> None:
        self.work = work
        self._progress = (0, 0)
        self._error = ""
        self.task = asyncio.create_task(self._run())

    def report(self) -> dict[str, Any]:
        running = not self.task.done()
        if not running:
            self.task.result()
        return {
            "replaying": isinstance(self.work, Replay),
            "account": self.work.account,
            "progress": self._progress,
            "running": running,
            "failure": self._error,
        }

    async def _run(self) -> None:
        try:
            await self.work.run(lambda *progress: setattr(self, "_progress", progress))
        except SidingError as error:
            self._error = str(error)


class Api:
    def __init__(self, kafka: OperatorClients, routes: list[Route]) -> None:
        self._admins = {route.label: RouteAdmin(kafka, route) for route in routes}
        self._search: Search | None = None
        self._job: _Job | None = None
        self.calls: dict[str, Callable[[Request], Coroutine[Any, Any, object]]] = {
            "routes": self._routes,
            "status": self._status,
            "pause": self._pause,
            "resume": self._resume,
            "skip": self._skip,
            "search": self._find,
            "letter": self._letter,
            "settle": self._settle,
            "job": self._report,
            "stop": self._stop,
        }

    async def close(self) -> None:
        if self._job:
            self._job.work.stop()
            await self._job.task

    async def _admin(self, request: Request) -> RouteAdmin:
        if request.route not in self._admins:
            raise SetupError("this console has no such route")
        return await self._admins[request.route].refresh()

    async def _dlq(self, request: Request) -> Dlq:
        return await Dlq.open(await self._admin(request), request.topic or None)

    async def _routes(self, _: Request) -> object:
        return list(self._admins)

    async def _status(self, request: Request) -> object:
        return await status.status(await self._admin(request))

    async def _pause(self, request: Request) -> None:
        await pausing.pause(await self._admin(request), request.partition)

    async def _resume(self, request: Request) -> None:
        await pausing.resume(await self._admin(request), request.partition)

    async def _skip(self, request: Request) -> object:
        if request.partition is None:
            raise SetupError("a skip needs a partition")
        admin, offsets = await self._admin(request), _parsed(parse_offsets, request.offsets)
        return await skipping.skip(admin, request.partition, offsets, not request.confirmed, lambda *_: None)

    async def _find(self, request: Request) -> object:
        dlq = await self._dlq(request)
        if self._search:
            self._search.stop()
        search = self._search = Search(dlq, request.selection(), request.all)
        problems = Problems()
        newest: list[DeadLetter] = []
        async for letters in search.run():
            problems.add(letters)
            bare = [structs.replace(letter, value=None, headers=[]) for letter in letters[-_LISTED:]]
            newest = heapq.nlargest(_LISTED, newest + bare, attrgetter("timestamp", "offset"))
        if search.stopped:
            raise SidingError("a newer search took the place of this one")
        return {
            "problems": [_escaped(inspecting.problem_summary(p)) for p in problems.largest_first()],
            "letters": [
                _escaped(inspecting.summary(dlq, letter)) | {"key": _shown(letter.key, 200)}
                for letter in newest
            ],
            "ends": dlq.ends,
        }

    async def _letter(self, request: Request) -> object:
        detail = await inspecting.detail(await self._dlq(request), _parsed(parse_id, request.id))
        answer = _escaped(detail.summary, keep="\n\t") | {"decisions": detail.decisions}
        if payload := detail.payload:
            answer["payload"] = {
                "key": _shown(payload.key),
                "headers": [(display.printable(name), _shown(raw)) for name, raw in payload.headers],
                "value": _legible(payload.shown, _SHOWN_CHARACTERS),
                "bytes": len(payload.value or b""),
                "undecoded": payload.undecoded,
            }
        return answer

    async def _settle(self, request: Request) -> object:
        """A preview answers with what its run must be given to mean the same letters."""
        dlq, selection, preview = await self._dlq(request), request.selection(), not request.confirmed
        work = (
            Replay(dlq, selection, preview, again=request.all, rate=request.rate)
            if request.action == "replay"
            else Discard(dlq, selection, preview)
        )
        if preview:
            await work.run(lambda *_: None)
            times = {"since": selection.since, "until": selection.until}
            fixed = {name: display.moment(ms, "milliseconds") for name, ms in times.items() if ms is not None}
            return {"account": work.account, "fixed": {**fixed, "ends": request.ends or dlq.ends}}
        if self._job and not self._job.task.done():
            raise SidingError("a replay or discard is still running")
        self._job = _Job(work)
        return self._job.report()

    async def _report(self, _: Request) -> object:
        return self._job and self._job.report()

    async def _stop(self, _: Request) -> None:
        await self.close()


def _parsed(parse: Callable[[str], Parsed], text: str) -> Parsed:
    try:
        return parse(text.strip())
    except ValueError as error:
        raise SetupError(f"{text!r}: {error}") from None


def _escaped(told: dict[str, Any], keep: str = "") -> dict[str, Any]:
    return told | {"error": display.printable(told["error"], keep)}


def _shown(raw: bytes | None, most: int = _SHOWN_CHARACTERS) -> dict[str, str]:
    return _legible(display.show(raw), most)


def _legible(shown: display.Shown, most: int) -> dict[str, str]:
    text = display.printable(shown.text[:most], keep="\n\t")
    return {"format": shown.format, "text": text + "…" * (len(shown.text) > most)}
