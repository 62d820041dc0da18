import os

import pytest

from siding.handlers.python.channel import new_receipts, open_receipts


@pytest.mark.parametrize("without_memfd", [False, True])
def test_receipts_are_shared_on_any_build_of_python(monkeypatch, without_memfd):
    if without_memfd:  # as in conda-forge's
        monkeypatch.delattr(os, "memfd_create", raising=False)
    descriptor = new_receipts()
    worker, router = open_receipts(os.dup(descriptor)), open_receipts(descriptor)
    worker[7] = 42
    assert router[7] == 42
