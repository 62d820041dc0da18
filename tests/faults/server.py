"""The application as an HTTP server: `python -m tests.faults.server JOURNAL PORT`."""

import asyncio
import sys

import uvloop

from tests.faults.journal import Journal
from tests.support.server import Connection


async def serve(directory, port):
    journal = Journal(directory)
    server = await asyncio.get_running_loop().create_server(
        lambda: Connection(journal), "127.0.0.1", int(port), backlog=2048
    )
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(*sys.argv[1:]))
