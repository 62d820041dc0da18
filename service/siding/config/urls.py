"""The parts of a URL that a request needs."""

from base64 import b64encode
from urllib.parse import unquote_to_bytes, urlsplit


def address(url: str) -> tuple[str, int]:
    parts = urlsplit(url)
    return parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)


def credentials(url: str) -> dict[str, str]:
    """The header for a user and password in the URL."""
    parts = urlsplit(url)
    if parts.username is None:
        return {}
    pair = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
    return {"Authorization": f"Basic {b64encode(pair).decode()}"}
