"""Groups dead letters by cause and by similar error text.

Two errors are similar if they have the same punctuation, and the same words but for ids and numbers and at
most a quarter of the others.
"""

import re
import string
from collections.abc import Callable, Iterable
from operator import attrgetter

from siding.core import headers
from siding.core.dlq.dead_letter import DeadLetter

_WORD_BYTES = (string.ascii_letters + string.digits + "_.@+-").encode() + bytes(range(128, 256))
_WORD_CLASS = re.escape(_WORD_BYTES)
_split = re.compile(b"[^%b]" % _WORD_CLASS).split
_looks_like_id = re.compile(rb"[0-9@]|^[a-fA-F]{8,}$").search

# Only the start of a long error is compared: it may have been cut anywhere.
_MAX_SEPARATORS = 40
# These bound time and memory when no two errors are alike.
_MAX_OF_A_SHAPE = 12
_MAX_SHAPES = 500
_MAX_CAUSES = 50


class Problem:
    def __init__(self, cause: bytes, separators: bytes, words: list[bytes], example: DeadLetter) -> None:
        self.cause = headers.text(cause)
        self.count = 0
        self.first_seen = self.last_seen = example.timestamp
        self.example = example.id
        self._separators = [bytes([byte]) for byte in separators]
        self._first_words = words
        self._words: list[bytes | None] = list(words)  # None where its errors differ
        self._open_ended = len(separators) == _MAX_SEPARATORS
        self._compile()

    @property
    def error(self) -> str:
        """Has `*` where the errors differ, so that it can be used to select them."""
        return headers.text(b"".join(self._pieces(b"*", b"*", bytes)))

    def resembles(self, words: list[bytes]) -> bool:
        compared = differing = 0
        for before, own, other in zip([b"", *words], self._first_words, words, strict=False):
            is_status = before.lower() in (b"http", b"status")
            if own == other:
                compared += bool(own)
            elif is_status or not (_looks_like_id(own) and _looks_like_id(other)):
                compared, differing = compared + 1, differing + 1
                if is_status:
                    return False
        return differing * 4 <= compared

    def absorb(self, words: list[bytes]) -> None:
        self._words = [own if own == other else None for own, other in zip(self._words, words, strict=True)]
        self._compile()

    def _compile(self) -> None:
        pattern = b"".join(self._pieces(b"[%b]*+" % _WORD_CLASS, b".*", re.escape))
        self.covers = re.compile(pattern, re.DOTALL).fullmatch

    def _pieces(self, any_word: bytes, any_rest: bytes, quote: Callable[[bytes], bytes]) -> list[bytes]:
        ends = [*self._separators, b""]
        pieces = [
            (any_word if w is None else quote(w)) + quote(end)
            for w, end in zip(self._words, ends, strict=False)
        ]
        return [*pieces, any_rest] if self._open_ended else pieces


class Problems:
    def __init__(self) -> None:
        self._by_shape: dict[tuple[bytes, bytes], list[Problem]] = {}
        self._others: dict[bytes, Problem] = {}
        self._latest: dict[bytes, Problem] = {}  # by cause

    def add(self, letters: Iterable[DeadLetter]) -> None:
        latest = self._latest
        for letter in letters:
            cause, error = letter.named.get("siding-cause") or b"", letter.named.get("siding-error") or b""
            # Most letters have the problem of the one before, and that is quicker to test than to look up.
            problem = latest.get(cause)
            if problem is None or not problem.covers(error):
                problem = self._find(cause, error, letter)
            problem.count += 1
            if letter.timestamp > problem.last_seen:
                problem.last_seen = letter.timestamp
            elif letter.timestamp < problem.first_seen:
                problem.first_seen = letter.timestamp

    def largest_first(self) -> list[Problem]:
        found = [problem for problems in self._by_shape.values() for problem in problems]
        return sorted([*found, *self._others.values()], key=attrgetter("count"), reverse=True)

    def _find(self, cause: bytes, error: bytes, letter: DeadLetter) -> Problem:
        shape = (cause, error.translate(None, _WORD_BYTES)[:_MAX_SEPARATORS])
        for problem in self._by_shape.get(shape, ()):
            if problem.covers(error):
                self._latest[cause] = problem
                return problem
        return self._place(shape, error, letter)

    def _place(self, shape: tuple[bytes, bytes], error: bytes, letter: DeadLetter) -> Problem:
        cause, separators = shape
        if shape not in self._by_shape and len(self._by_shape) >= _MAX_SHAPES:
            cause = cause if cause in self._others or len(self._others) < _MAX_CAUSES else b""
            if cause not in self._others:
                self._others[cause] = Problem(cause, b"", [b"*"], letter)
            return self._others[cause]
        words = _split(error, _MAX_SEPARATORS)[:_MAX_SEPARATORS]
        problems = self._by_shape.setdefault(shape, [])
        last_resort = problems[-1] if len(problems) >= _MAX_OF_A_SHAPE else None
        if similar := next((problem for problem in problems if problem.resembles(words)), last_resort):
            similar.absorb(words)
            return similar
        problems.append(Problem(cause, separators, words, letter))
        return problems[-1]
