"""Says whether a value is one datum of an Avro schema."""

import json
from collections.abc import Iterable
from io import BytesIO

from siding.core.record import Layout
from siding.schemas.framing import STARTS
from siding.schemas.hardening import Excess, Hardened
from siding.schemas.resolving import resolve

# A longer value may take long to decode, so that is done piecemeal, in a thread.
LARGE_BYTES = 32 << 10
# fastavro's own messages may quote the value, which must stay out of headers and logs.
_FAULTS: dict[type[Exception], str] = {
    EOFError: "it ends before its data does",
    UnicodeDecodeError: "a string is not UTF-8",
    IndexError: "a union's or enum's index is out of range",
    RecursionError: "it is nested too deeply",
}


class BadSchema(Exception):
    """A schema cannot be used to check values."""


class Decoder:
    def __init__(
        self, label: str, text: str | bytes, references: Iterable[str] = (), logical_types: bool = False
    ) -> None:
        try:
            schema = resolve(text, references)
            self._small = Hardened(schema, logical_types, piecemeal=False)
            self._large = Hardened(schema, logical_types, piecemeal=True)
        except Exception as error:  # fastavro has no one class for what is wrong with a schema
            raise BadSchema(f"{label} is not a usable Avro schema: {error!r:.300}") from None
        self._label = label
        definition = json.dumps(schema, separators=(",", ":"))
        self.schemas = {start: Layout(definition, start) for start in STARTS}

    def fault(self, value: bytes, start: int) -> str | None:
        """Why `value[start:]` does not decode, if it does not."""
        schema = self._large if len(value) > LARGE_BYTES else self._small
        stream = BytesIO(value)
        stream.seek(start)
        try:
            schema.read(stream)
        except Excess as excess:
            why = str(excess)
        except Exception as error:
            why = _FAULTS.get(type(error), "a field holds what its type cannot")
        else:
            if not (left := len(value) - stream.tell()):
                return None
            why = f"its data ends at byte {len(value) - left} of {len(value)}"
        return f"the value does not decode with {self._label}: {why}"
