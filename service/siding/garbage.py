"""Tunes Python's garbage collector."""

import gc


def collect_rarely() -> None:
    """A read-ahead or a scan makes many small objects and few cycles, so collecting often only costs time."""
    gc.freeze()
    gc.set_threshold(100_000)
