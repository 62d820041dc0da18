"""The ceiling: a client that only posts numbers, with no Kafka, no headers and no look at the answers."""

import asyncio
import sys
from itertools import count

import uvloop

REQUEST = b"POST / HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 200\r\n\r\nx%010d" + b"x" * 189
NUMBERS = count()


class Poster(asyncio.Protocol):
    def connection_made(self, transport):
        self.write = transport.write
        self.data_received(b"")

    def data_received(self, _):
        self.write(REQUEST % next(NUMBERS))


async def post(port, connections):
    for _ in range(connections):
        await asyncio.get_running_loop().create_connection(Poster, "127.0.0.1", port)
    await asyncio.Future()


if __name__ == "__main__":
    uvloop.run(post(*map(int, sys.argv[1:])))
