"""Generated input, the same on every run."""

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from siding.core.headers import OWN


def for_all(*strategies):
    quick = settings(
        max_examples=150,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    return lambda test: quick(given(*strategies)(test))


@st.composite
def damaged(draw, originals):
    """Nearly right input gets further into a parser than noise does."""
    data = draw(originals)
    for _ in range(draw(st.integers(0, 3))):
        at = draw(st.integers(0, len(data)))
        data = data[:at] + draw(st.binary(max_size=3)) + data[at + draw(st.integers(0, 3)) :]
    return data


_NUMBERS = [b"0", b"7", b"-1", b"9" * 15, b"9" * 5000, b"nan", b"inf", b"1e999", "²".encode()]
_WORDS = [
    b"orders",
    b"billing",
    b"true",
    b"crash",
    b"t" * 255,
    "é".encode() * 900,
    b"\xff" * 900,
    b"a\r\nb: c",
]
VALUES = st.none() | st.binary() | st.sampled_from(_NUMBERS + _WORDS)
OWN_HEADERS = st.fixed_dictionaries({}, optional=dict.fromkeys(sorted(OWN), VALUES)).map(
    lambda d: [*d.items()]
)
_NAMES = st.text().filter(lambda name: name not in OWN)
USER_HEADERS = st.lists(
    st.tuples(_NAMES | st.sampled_from(["Content-Type", "traceparent", "siding-mine"]), VALUES), max_size=5
)
