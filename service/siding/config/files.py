"""Reads the configuration file, or a secret that it names."""

from pathlib import Path

MAX_FILE_BYTES = 512 * 1024


def read_text(path: Path) -> str:
    """A small UTF-8 file's text. Raises ValueError with the reason."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {MAX_FILE_BYTES // 1024} KiB")
        return content.decode("utf-8-sig")
    except OSError as error:
        raise ValueError(error.strerror) from None
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text; save it as UTF-8") from None
