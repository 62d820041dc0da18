"""Background work whose failure must not go unnoticed: it reaches the event loop's exception handler."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

_running: set[asyncio.Task[None]] = set()


def spawn(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    task = asyncio.create_task(work)
    _running.add(task)
    task.add_done_callback(_ended)
    return task


def spawn_thread(name: str, work: Callable[[], None]) -> asyncio.Event:
    """Returns an event that is set when the work has ended."""
    loop, ended = asyncio.get_running_loop(), asyncio.Event()

    def run() -> None:
        try:
            work()
        except Exception as error:
            report(loop, error)
        loop.call_soon_threadsafe(ended.set)

    threading.Thread(target=run, name=name, daemon=True).start()
    return ended


async def wait_for(event: asyncio.Event, seconds: float) -> None:
    """Returns when the event is set or the time is up."""
    if not event.is_set():
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await event.wait()


def report(loop: asyncio.AbstractEventLoop, error: BaseException) -> None:
    """Safe to call from any thread."""
    loop.call_soon_threadsafe(loop.call_exception_handler, {"message": str(error), "exception": error})


def _ended(task: asyncio.Task[None]) -> None:
    _running.discard(task)
    if not task.cancelled() and (error := task.exception()):
        report(task.get_loop(), error)
