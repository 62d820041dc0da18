import pytest
from hypothesis import given
from hypothesis import strategies as st

from siding.core.units import format_duration, parse_duration, parse_size


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("500ms", 0.5),
        ("5s", 5),
        (" 5 s ", 5),
        ("5\N{NO-BREAK SPACE}s", 5),
        ("1.5m", 90),
        ("1m30s", 90),
        ("1m 30s", 90),
        ("1m5ms", 60.005),
        ("2 hours", 7200),
        ("10 min", 600),
        ("14d", 1_209_600),
        ("0", 0),
    ],
)
def test_a_duration_is_read_in_seconds(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    "text", ["", "s", "-5s", "1,5s", "1M", "1m30", "30s1m", "1e3s", "infs", "00:30", "5w"]
)
def test_what_is_no_duration_is_refused(text):
    with pytest.raises(ValueError, match="expected a duration such as"):
        parse_duration(text)


def test_a_bare_number_asks_for_its_unit():
    with pytest.raises(ValueError, match="needs a unit"):
        parse_duration("5000")


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(60, "1m"), (90, "90s"), (0.5, "500ms"), (1.5, "1500ms"), (7200, "2h"), (86_400, "1d"), (0, "0s")],
)
def test_a_duration_is_named_in_its_largest_whole_unit(seconds, text):
    assert format_duration(seconds) == text


@given(st.integers(0, 10**12))
def test_a_formatted_duration_reads_back(milliseconds):
    assert parse_duration(format_duration(milliseconds / 1000)) == milliseconds / 1000


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("1024", 1024),
        ("12 B", 12),
        ("10MB", 10**7),
        ("10 mb", 10**7),
        ("10M", 10**7),
        ("10MiB", 10 * 2**20),
        ("10Mi", 10 * 2**20),
        ("1.5KiB", 1536),
    ],
)
def test_a_size_is_read_in_bytes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "MB", "-1", "1,5MB", "1,048,576", "10 000", "10Mbit", "1e6"])
def test_what_is_no_size_is_refused(text):
    with pytest.raises(ValueError, match="expected a size"):
        parse_size(text)
