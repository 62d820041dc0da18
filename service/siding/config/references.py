"""Replaces `${NAME}` and `${file:PATH}` in a value."""

import os
import re
from pathlib import Path

from siding.config.files import read_text

_REFERENCE = re.compile(r"\$\$\{|\$\{(?:file:(?P<file>[^}]+)\}|(?P<variable>[A-Za-z_]\w*)\})?")


def expand(text: str, directory: Path, secrets: set[str]) -> str:
    """Adds what it brings in to `secrets`. Raises ValueError with the reason."""

    def replacement(reference: re.Match[str]) -> str:
        if reference[0] == "$${":
            return "${"
        value = _look_up(reference, directory)
        secrets.add(value)
        return value

    return _REFERENCE.sub(replacement, text)


def _look_up(reference: re.Match[str], directory: Path) -> str:
    if name := reference["variable"]:
        if name not in os.environ:
            raise ValueError(f"the environment variable {name} is not set")
        return os.environ[name]
    if name := reference["file"]:
        try:
            return read_text(directory / name).rstrip("\r\n")
        except ValueError as error:
            raise ValueError(f"cannot read {name!r}: {error}") from None
    raise ValueError("expected ${NAME} or ${file:PATH}; write $${ for a literal ${")
