"""Forwards loopback ports: `python -m tests.faults.proxy FROM:TO...`.

SIGUSR1 starts to swallow the answers, so that requests take effect unconfirmed. SIGUSR2 cuts every
connection, prints how many they were, and ends that.
"""

import asyncio
import signal
import sys
from contextlib import suppress
from functools import partial

import uvloop


class Proxy:
    def __init__(self):
        self._swallowing = False
        self._writers = set()

    async def serve(self, pairs):
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGUSR1, self._swallow)
        loop.add_signal_handler(signal.SIGUSR2, self._cut)
        for pair in pairs:
            own, target = map(int, pair.split(":"))
            await asyncio.start_server(partial(self._connect, target), "127.0.0.1", own)
        await asyncio.Event().wait()

    def _swallow(self):
        self._swallowing = True

    def _cut(self):
        self._swallowing = False
        for writer in self._writers:
            writer.transport.abort()
        print(f"cut {len(self._writers) // 2}", flush=True)

    async def _connect(self, port, requests, client):
        try:
            answers, broker = await asyncio.open_connection("127.0.0.1", port)
        except OSError:
            client.transport.abort()
            return
        self._writers |= {client, broker}
        await asyncio.gather(self._pump(requests, broker, False), self._pump(answers, client, True))
        self._writers -= {client, broker}

    async def _pump(self, reader, writer, answers):
        with suppress(OSError):
            while (data := await reader.read(1 << 16)) and not writer.is_closing():
                if not (answers and self._swallowing):
                    writer.write(data)
                    await writer.drain()
        writer.close()


if __name__ == "__main__":
    uvloop.run(Proxy().serve(sys.argv[1:]))
