"""Fits a table to a terminal without ever folding an id or a name.

Only prose wraps. Optional columns then go, and what still does not fit continues in a second
table below.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.cells import cell_len

GAP = 2
_PROSE, _NARROWEST = 22, 18  # text longer than the first may be wrapped down to the second
_NAMES, _LONGEST_NAME = ("NAME", "MODEL"), 44


@dataclass(frozen=True)
class Column:
    index: int
    natural: int
    least: int


def measure(index: int, cells: Sequence[str]) -> Column:
    """The first cell is the heading."""
    natural = max(map(cell_len, cells))
    if natural <= (_LONGEST_NAME if cells[0] in _NAMES else _PROSE):
        return Column(index, natural, natural)
    longest_word = max((cell_len(word) for cell in cells for word in cell.split()), default=0)
    return Column(index, natural, max(longest_word, _NARROWEST))


def fit(columns: Sequence[Column], optional: Sequence[int], width: int) -> list[dict[int, int]]:
    """The tables to print, each as widths by column. `optional` has the most wanted first."""
    kept = [column for column in columns if column.index not in optional]
    for index in optional:
        if _least([*kept, columns[index]]) <= width:
            kept.append(columns[index])
    first, *rest = sorted(kept, key=lambda column: column.index)
    tables = [[first]]
    for column in rest:
        if len(tables[-1]) > 1 and _least([*tables[-1], column]) > width:
            tables.append([first])
        tables[-1].append(column)
    return [_share(table, width) for table in tables]


def _least(columns: Sequence[Column]) -> int:
    return sum(column.least + GAP for column in columns) - GAP


def _share(columns: Sequence[Column], width: int) -> dict[int, int]:
    widths = {column.index: column.least for column in columns}
    spare = max(width - _least(columns), 0)
    wanting = sorted(columns, key=lambda column: column.natural - column.least)
    for served, column in enumerate(wanting):
        more = min(column.natural - column.least, spare // (len(wanting) - served))
        widths[column.index] += more
        spare -= more
    return widths
