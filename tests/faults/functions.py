"""The application as Python handlers. JOURNAL names the directory of its journal."""

import os

from tests.faults.journal import Journal
from tests.support.functions import Functions


class _Functions(Functions):
    def __init__(self):
        self._stage = Journal(os.environ["JOURNAL"])


_functions = _Functions()


def plain(record):
    _functions.plain(record)


async def coroutine(record):
    await _functions.coroutine(record)
