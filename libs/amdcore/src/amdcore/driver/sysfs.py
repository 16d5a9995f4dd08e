"""Reading one sysfs file, any of which may be absent, empty or refused."""

import os
import re
from pathlib import Path

StrPath = str | Path
_LIMIT = 1 << 16
_ALL_BITS = (1 << 64) - 1
_PROPERTY = re.compile(r"^(\w+) ([0-9]{1,20})[ \r]*$", re.MULTILINE)


def read_bytes(path: StrPath) -> bytes:
    """Raises OSError, for callers to whom the errno matters."""
    # Bare descriptors: a scan reads hundreds of files, and open() costs several times as much.
    descriptor = os.open(path, os.O_RDONLY | os.O_CLOEXEC)
    try:
        return os.read(descriptor, _LIMIT)
    finally:
        os.close(descriptor)


def read(path: StrPath) -> str:
    """Raises OSError."""
    return read_bytes(path).decode(errors="replace").strip("\0 \t\r\n")


def text(path: StrPath) -> str | None:
    try:
        return read(path) or None
    except OSError:
        return None


def number(path: StrPath, base: int = 10) -> int | None:
    """A value that fits 64 bits, signed or not."""
    try:
        value = int(text(path) or "", base)
    except ValueError:
        return None
    return value if -(1 << 63) <= value < 1 << 64 else None


def properties(content: str) -> dict[str, int]:
    """KFD's `key value` lines. Lines of any other shape are ignored."""
    return {key: int(value) & _ALL_BITS for key, value in _PROPERTY.findall(content)}


def names(directory: StrPath) -> list[str]:
    try:
        return sorted(os.listdir(directory))
    except OSError:
        return []


def numbered(directory: StrPath, prefix: str = "") -> list[int]:
    """The numbers of the entries named `<prefix><number>`, in order."""
    tails = (name[len(prefix) :] for name in names(directory) if name.startswith(prefix))
    return sorted(int(tail) for tail in tails if tail.isascii() and tail.isdigit())
