"""Parsers of single settings. Each takes text, or part of a document, and raises ValueError."""

import math
import re
from collections.abc import Callable
from pathlib import Path

from amdcore.documents import Document, unknown

_UNITS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0}
_DURATION = re.compile(r"(\d+\.?\d*|\.\d+)(ms|s|m|h)")


def text(value: Document) -> str:
    if not isinstance(value, str):
        raise ValueError("expected a single value")
    return value.strip()


def boolean(value: Document) -> bool:
    word = text(value).lower()
    if word not in ("true", "t", "yes", "on", "1", "false", "f", "no", "off", "0"):
        raise ValueError(f"expected true or false, not {word!r}")
    return word in ("true", "t", "yes", "on", "1")


def count(value: Document) -> int:
    digits = text(value)
    if not re.fullmatch(r"[0-9]{1,19}", digits):
        raise ValueError(f"expected a whole number, 0 or more, not {digits!r}")
    return int(digits)


def number(value: Document) -> float:
    digits = text(value)
    try:
        found = float(digits)
    except ValueError:
        found = math.nan
    if not 0 <= found < 1 << 64:
        raise ValueError(f"expected a number, 0 or more, not {digits!r}")
    return found


def seconds(value: Document) -> float:
    """A number of seconds, or a duration such as `1m30s`."""
    written = text(value)
    if written and not _DURATION.sub("", written):
        return sum(float(amount) * _UNITS[unit] for amount, unit in _DURATION.findall(written))
    try:
        return number(written)
    except ValueError:
        raise ValueError(f"expected seconds or a duration such as 1m30s, not {written!r}") from None


def path(value: Document) -> Path:
    if not text(value) or "\0" in text(value):
        raise ValueError("expected a path")
    return Path(text(value)).absolute()


def words(value: Document) -> tuple[str, ...]:
    """A list, or text with commas."""
    items = value if isinstance(value, list) else [value]
    return tuple(word.strip() for item in items for word in text(item).split(",") if word.strip())


def address(value: Document) -> tuple[str, int] | None:
    """HOST:PORT, where an empty host means every interface; `off` gives None."""
    written = text(value)
    if written.lower() in ("", "off"):
        return None
    host, colon, port = written.rpartition(":")
    if not colon or not re.fullmatch(r"[0-9]{1,5}", port) or int(port) > 65535:
        raise ValueError(f"expected HOST:PORT, not {written!r}")
    return host.strip("[]"), int(port)


def one_of(*choices: str) -> Callable[[Document], str]:
    def parse(value: Document) -> str:
        word = text(value).lower()
        if word not in choices:
            raise ValueError(
                f"{unknown('value', word, choices)} (choose from {', '.join(choices)})"
            )
        return word

    return parse
