"""Tables and JSON. Text from pods and devices is never read as markup or terminal codes."""

import json
import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

UNKNOWN = "n/a"


def printable(text: str, *, lines: bool = False) -> str:
    return "".join(c if c.isprintable() or (lines and c == "\n") else ascii(c)[1:-1] for c in text)


def styled(value: object, style: str = "") -> Text:
    if isinstance(value, Text):
        return value
    return Text(UNKNOWN if value is None else printable(str(value)), style)


def gib(size: float | None) -> str | None:
    return None if size is None else f"{size / (1 << 30):.1f}".removesuffix(".0") + " GiB"


def console() -> Console:
    # A pipe has no width, and wrapped rows would defeat grep.
    return Console(width=None if sys.stdout.isatty() else 10_000, highlight=False)


def line(value: object = "", style: str = "") -> None:
    console().print(styled(value, style), soft_wrap=True)


def grid(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """A cell of None shows as n/a."""
    made = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        made.add_column(styled(heading), overflow="fold")
    for row in rows:
        made.add_row(*map(styled, row))
    return made


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    terminal = console()
    with terminal.capture() as rendered:
        terminal.print(grid(headings, rows))
    print(*(row.rstrip() for row in rendered.get().splitlines()), sep="\n")


def as_json(value: object) -> None:
    print(json.dumps(value, indent=2))
