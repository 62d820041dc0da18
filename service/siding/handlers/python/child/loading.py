"""Imports the function, and refuses what cannot be a handler."""

import inspect
import os
import pkgutil
import sys
import traceback
from collections.abc import Callable
from typing import Any

from siding.api import Record
from siding.handlers.python.child.failures import last_line

Function = Callable[[Record], Any]


class Unusable(Exception):
    pass


def load(name: str) -> Function:
    sys.path.insert(0, os.getcwd())
    try:
        function: Function = pkgutil.resolve_name(name)
    except BaseException as error:
        raise Unusable(last_line(error) + _place(error)) from error
    if not callable(function):
        raise Unusable(f"it is of type {type(function).__name__}, which cannot be called")
    if inspect.isclass(function):
        raise Unusable("it is a class; name a function, or an instance that can be called")
    if _is(inspect.isgeneratorfunction, function) or _is(inspect.isasyncgenfunction, function):
        raise Unusable("it is a generator function, so calling it would not run its body")
    try:
        inspect.signature(function, follow_wrapped=False).bind(None)
    except TypeError as error:
        raise Unusable(f"it must take one argument, the record: {error}") from error
    except ValueError:
        pass  # a function written in C need not tell its signature
    return function


def is_async(function: Function) -> bool:
    return _is(inspect.iscoroutinefunction, function)


def _is(kind: Callable[[object], bool], function: Function) -> bool:
    return kind(function) or kind(type(function).__call__)


def _place(error: BaseException) -> str:
    """The line of the module at which its import failed, if it came that far."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    return f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
