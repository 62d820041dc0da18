"""A worker ends when Siding does, and no sooner."""

import ctypes
import os
import signal
import sys
import threading
import time

_PR_SET_PDEATHSIG = 1
_PARENT_POLL = 0.2


def end_with(parent: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() != parent:  # it died before the kernel was asked
            os._exit(1)
    else:
        threading.Thread(target=_watch, args=[parent], daemon=True).start()


def _watch(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_PARENT_POLL)
    os._exit(1)


def outlast_stop_signals() -> None:
    """A service manager may signal every process at once, while Siding still has calls to drain."""

    def set_all(handler: "signal._HANDLER") -> None:
        signal.signal(signal.SIGINT, handler)
        signal.signal(signal.SIGTERM, handler)

    # Unlike SIG_IGN, a handler is not inherited by the programs that the function runs.
    set_all(lambda *_: None)
    os.register_at_fork(after_in_child=lambda: set_all(signal.SIG_DFL))
