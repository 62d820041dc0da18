"""Runs a command's coroutine as the whole process."""

import asyncio
import os
import sys
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, NoReturn

import click
import structlog
import uvloop

from siding.core.errors import SidingError

log = structlog.get_logger()


def run_to_exit(work: Coroutine[Any, Any, None]) -> NoReturn:
    """An error in any task, callback or thread ends the process at once, with nothing more committed."""
    loop = uvloop.new_event_loop()
    loop.set_exception_handler(_on_stray_error)
    try:
        loop.run_until_complete(work)
    except BaseException as error:
        _exit_for(error)
    _exit(0)


def _on_stray_error(_: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    # A connection's own trouble reaches its protocol, and a result that nobody awaits is no fault.
    error = context.get("exception")
    if error and "future" not in context and not ("transport" in context and isinstance(error, OSError)):
        _exit_for(error)


def _exit_for(error: BaseException) -> NoReturn:
    if isinstance(error, SidingError):
        with suppress(OSError):
            click.echo(f"siding: {error}", err=True)
        _exit(error.exit_code)
    if isinstance(error, KeyboardInterrupt | BrokenPipeError):
        _exit(1)
    log.critical("Siding stops on a fault of its own", exc_info=error)
    _exit(1)


def _exit(code: int) -> NoReturn:
    """Skips the interpreter's teardown, in which a Kafka client may wait for a broker that is gone."""
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(code)
