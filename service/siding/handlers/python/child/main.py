"""A worker process: imports the function, then serves Siding's orders until Siding hangs up."""

import asyncio
import faulthandler
import io
import os
import socket
import sys
from contextlib import suppress

import uvloop
from msgspec import json

from siding.handlers.python.channel import Inbox, Launch, Loaded, Order, open_receipts
from siding.handlers.python.child import lifeline
from siding.handlers.python.child.loading import Unusable, load
from siding.handlers.python.child.reporter import Reporter
from siding.handlers.python.child.runner import Runner


def main() -> None:
    launch = json.decode(sys.argv.pop(), type=Launch)
    lifeline.end_with(launch.parent)
    lifeline.outlast_stop_signals()
    faulthandler.enable(all_threads=False)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # a kill would lose what is buffered
    os.set_inheritable(launch.orders, False)
    os.set_inheritable(launch.reports, False)
    inbox: Inbox[Order] = Inbox(socket.socket(fileno=launch.orders), Order)
    reporter = Reporter(socket.socket(fileno=launch.reports), open_receipts(launch.receipts))
    loop = uvloop.new_event_loop()
    asyncio.set_event_loop(loop)
    try:
        function = load(launch.function)
    except Unusable as error:
        reporter.send(Loaded(str(error)))
        os._exit(1)  # a thread that the import started must not keep the process
    runner = Runner(function, launch.concurrency, loop, reporter)

    def serve() -> None:
        for order in inbox.read():
            runner.obey(order)
        if inbox.ended:
            loop.stop()

    loop.add_reader(inbox.source, serve)
    reporter.send(Loaded())
    while not inbox.ended:
        # Raised in a task that a call started, these stop the loop before they reach the call.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()
    loop.remove_reader(inbox.source)


if __name__ == "__main__":
    main()
