"""Cuts a request that would be too large into parts."""

from collections.abc import Collection
from typing import TypeVar

Item = TypeVar("Item")


def in_parts(items: Collection[Item], size: int) -> list[list[Item]]:
    listed = list(items)
    return [listed[start : start + size] for start in range(0, len(listed), size)]
