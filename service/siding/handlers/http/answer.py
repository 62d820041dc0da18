"""An HTTP answer in full. Most are plain successes, for which the status alone is read."""

from contextlib import suppress
from functools import cached_property

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from siding import clock
from siding.core.delivery.statuses import seconds_to_wait

_MAX_WORDS_BYTES = 1024


class Answer:
    def __init__(self, received: bytes | bytearray) -> None:
        """Reads as much as there is. `status` stays 0 without a whole, final head."""
        self.status = 0
        self.headers: dict[str, str] = {}
        self.complete = False
        self._chunks: list[bytes] = []
        self._parser = HttpResponseParser(self)
        with suppress(HttpParserError, HttpParserUpgrade):
            self._parser.feed_data(received)
        del self._parser

    @property
    def body(self) -> bytes:
        return b"".join(self._chunks)

    @property
    def words(self) -> str:
        return self.body[:_MAX_WORDS_BYTES].decode(errors="replace")

    @cached_property
    def retry_after(self) -> float:
        """Read once, however many records of a batch failed."""
        value = self.headers.get("retry-after")
        return seconds_to_wait(value, clock.now().wall_ms) if value else 0.0

    @property
    def ends_with_connection(self) -> bool:
        return bool(self.status) and not self.headers.keys() & {"content-length", "transfer-encoding"}

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:
            self.headers[name.decode("latin-1").lower()] = value.decode("latin-1").strip()

    def on_headers_complete(self) -> None:
        if not self.status:
            status = self._parser.get_status_code()
            if status >= 200:
                self.status = status
            else:
                self.headers.clear()

    def on_body(self, chunk: bytes) -> None:
        if not self.complete:
            self._chunks.append(chunk)

    def on_message_complete(self) -> None:
        self.complete = bool(self.status)
