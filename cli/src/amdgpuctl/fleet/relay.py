"""Passes on what a node prints. It is that node's text, and must not drive the terminal."""

import re
from collections.abc import Callable

from amdgpuctl import output

_COLOUR = re.compile(r"(\x1b\[(?:[012]|3[0-7])(?:;(?:[012]|3[0-7]))*m)")
_LINE_LIMIT = 8 << 20


class Lines:
    """Cuts a stream into lines, so that no character or colour code is split."""

    def __init__(self, take: Callable[[str], object]) -> None:
        self._take, self._rest = take, b""

    def __call__(self, data: bytes) -> None:
        *whole, self._rest = (self._rest + data).split(b"\n")
        for line in whole:
            self._take(line.decode(errors="replace"))
        if len(self._rest) > _LINE_LIMIT:
            self.flush()

    def flush(self) -> None:
        if self._rest:
            self(b"\n")


def harmless(line: str, colour: bool) -> str:
    """Bold, dim and the eight colours may pass. Any other code is spelt out."""
    parts = _COLOUR.split(line) if colour else [line]
    shown = "".join(part if n % 2 else output.printable(part) for n, part in enumerate(parts))
    return shown + "\x1b[0m" * (len(parts) > 1)
