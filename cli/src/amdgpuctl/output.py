"""Tables and JSON. Text from pods and devices is never read as markup or terminal codes."""

import json
import os
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from amdgpuctl import table_layout

UNKNOWN = "n/a"
WIDTH_VARIABLE = "AMDGPUCTL_COLUMNS"  # how a command in a pod learns the width of the terminal
_UNBOUNDED = 10_000
STYLES = {
    **dict.fromkeys(("healthy", "success", "ok", "done"), "green"),
    **dict.fromkeys(("warning", "cordoned", "held", "in-progress", "working"), "yellow"),
    **dict.fromkeys(("unhealthy", "missing", "failure", "failed", "broken", "silent"), "red"),
}


def printable(text: str, *, lines: bool = False) -> str:
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or (lines and c == "\n") else ascii(c)[1:-1] for c in text)


def styled(value: object, style: str = "") -> Text:
    if isinstance(value, Text):
        return value
    return Text(UNKNOWN if value is None else printable(str(value)), style)


def state(word: str | None) -> Text:
    return styled(word, STYLES.get(word or "", ""))


def gib(size: float | None) -> str | None:
    return None if size is None else f"{size / (1 << 30):.1f}".removesuffix(".0") + " GiB"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def some(names: Sequence[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)


def console() -> Console:
    given = os.environ.get(WIDTH_VARIABLE, "")
    # A pipe has no width, and wrapped rows would defeat grep.
    width = int(given) if given.isdecimal() else None if sys.stdout.isatty() else _UNBOUNDED
    return Console(width=width, highlight=False)


def paragraph(value: object, style: str, width: int, indent: int = 0) -> Text:
    """Wrapped at spaces alone, with later lines set in."""
    text = styled(value, style)
    lead = " " * (indent + len(text.plain) - len(text.plain.lstrip(" ")))
    if text.spans or len(text.plain) + indent <= width:
        return Text(" " * indent) + text
    return Text("\n".join(_wrap(text.plain.lstrip(" "), width, lead, lead + "  ")), text.style)


def line(value: object = "", style: str = "", indent: int = 0) -> None:
    terminal = console()
    terminal.print(paragraph(value, style, terminal.width, indent), soft_wrap=True)


def grid(
    headings: Sequence[str],
    rows: Iterable[Sequence[object]],
    width: int,
    optional: Sequence[str] = (),
) -> Text:
    """A cell of None shows as n/a. `optional` columns go for lack of room, the last first."""
    cells = [[styled(heading, "bold") for heading in headings]]
    cells += [[styled(cell) for cell in row] for row in rows]
    columns = [
        table_layout.measure(index, [row[index].plain for row in cells])
        for index in range(len(headings))
    ]
    made = Text()
    for widths in table_layout.fit(columns, [headings.index(name) for name in optional], width):
        made.append("\n" if made else "")
        for row in cells:
            _add_row(made, [(row[index], room) for index, room in widths.items()])
    made.rstrip()
    return made


def _add_row(made: Text, row: Sequence[tuple[Text, int]]) -> None:
    wrapped = [
        [cell.plain] if cell.cell_len <= room else _wrap(cell.plain, room) for cell, room in row
    ]
    for parts in zip_longest(*wrapped, fillvalue=""):
        owed = 0
        for part, (cell, room) in zip(parts, row, strict=True):
            if part:
                made.append(" " * owed)
                made.append(part, cell.style)
                owed = 0
            owed += room - cell_len(part) + table_layout.GAP
        made.append("\n")


def _wrap(text: str, width: int, first: str = "", later: str = "") -> list[str]:
    return textwrap.wrap(
        text,
        max(width, 10),
        initial_indent=first,
        subsequent_indent=later,
        break_long_words=False,
        break_on_hyphens=False,
    )


def table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], optional: Sequence[str] = ()
) -> None:
    terminal = console()
    terminal.print(grid(headings, rows, terminal.width, optional), soft_wrap=True)


@contextmanager
def working(what: str) -> Iterator[None]:
    """A spinner, on a terminal only."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.live import Live
    from rich.spinner import Spinner

    spinner, errors = Spinner("dots", styled(what)), Console(stderr=True)
    with Live(spinner, console=errors, transient=True, redirect_stdout=False):
        yield


def as_json(value: object) -> None:
    print(json.dumps(value, indent=2))
