"""The Python handlers, the same for Siding and FastStream."""

import asyncio
import os
import time

from bench.tally import Tally

tally = Tally(os.environ["BENCH_TALLY"])
WAIT = float(os.environ["BENCH_WAIT"])


async def coroutine(record):
    if WAIT:
        await asyncio.sleep(WAIT)
    tally.handle(record.value)


def plain(record):
    if WAIT:
        time.sleep(WAIT)
    tally.handle(record.value)
