"""The test application as Python handlers, which Siding's workers import."""

import time

import siding
from tests.support.fates import ERROR_TEXT, STATUSES, Call, Stage


class ScriptedError(Exception):
    pass


class Functions:
    def __init__(self, directory):
        self._stage = Stage(directory)

    def plain(self, record):
        call, step = self._begin(record)
        time.sleep(step.sleep)
        while self._stage.blocked(step):
            time.sleep(0.05)
        self._end(call, step)

    async def coroutine(self, record):
        call, step = self._begin(record)
        await self._stage.linger(step)
        self._end(call, step)

    def _begin(self, record):
        origin = record.topic, record.partition, record.offset, record.timestamp
        call = Call(*origin, record.attempt, record.key, record.value, list(record.headers))
        return call, self._stage.begin(call)

    def _end(self, call, step):
        self._stage.end(call, step)
        if step.status == STATUSES["reject"]:
            raise siding.Reject(ERROR_TEXT)
        if step.status == STATUSES["unavailable"]:
            raise siding.Retry(after=step.after)
        if not step.succeeds:
            raise ScriptedError(ERROR_TEXT)
