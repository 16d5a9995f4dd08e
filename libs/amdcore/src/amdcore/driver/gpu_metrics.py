"""Decodes the binary tables `gpu_metrics` and `xcp_metrics`."""

import struct
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from amdcore.driver import gpu_metrics_layouts as layouts

Values = tuple[float | None, ...]  # None where the firmware says "not available"
Fields = Mapping[str, Values]
_TAG = struct.Struct("<Q")
_TAG_TYPES = "BbHhIiQq"
_INDEX_LIMIT = 32
_WIDTHS = {code: struct.calcsize(f"<{code}") for code in _TAG_TYPES}
# All ones in the field's own width, so that a true 255 in a wider field is kept.
_UNAVAILABLE = {c: -1 if c.islower() else (1 << 8 * width) - 1 for c, width in _WIDTHS.items()}


@dataclass(frozen=True)
class Table:
    """A field of which nothing is known is left out."""

    fields: Fields = field(default_factory=dict)
    partitions: tuple[Fields, ...] = ()

    def one(self, name: str) -> float | None:
        return self.fields.get(name, (None,))[0]


def decode(blob: bytes, only: Container[str] | None = None) -> Table | None:
    """None for an unknown version or a cut table. `only` saves the work of other fields."""
    version, body = _open(blob)
    try:
        if version == (1, 9):
            return Table(_tagged(body, only))
        if version not in layouts.FIXED:
            return None
        partitions: tuple[Fields, ...] = ()
        if only is None and version in layouts.RECORDS:
            start, size, layout = layouts.RECORDS[version]
            partitions = tuple(_fixed(body, layout, None, start + n * size) for n in range(8))
        return Table(_fixed(body, layouts.FIXED[version], only), partitions)
    except (struct.error, IndexError):
        return None


def decode_partition(blob: bytes) -> Fields | None:
    version, body = _open(blob)
    try:
        if version == (1, 0):
            return _fixed(body, layouts.PARTITION, None)
        return _tagged(body, None) if version == (1, 1) else None
    except (struct.error, IndexError):
        return None


def share(counted: tuple[float | None, ...], samples: tuple[float | None, ...]) -> float | None:
    """The percentage of samples that a counter counted. Each pair is (before, after)."""
    (first, last), (began, ended) = counted, samples
    if first is None or last is None or began is None or ended is None:
        return None
    if ended <= began or last < first:  # no new sample, or a counter started again
        return None
    return min(100 * (last - first) / (ended - began), 100)


def throttled(before: Table, after: Table) -> dict[str, float]:
    """The percentage of the time between two tables that each cause throttled the GPU."""
    samples = (before.one("samples"), after.one("samples"))
    found = {c: share((before.one(c), after.one(c)), samples) for c in layouts.RESIDENCIES}
    return {cause: percent for cause, percent in found.items() if percent is not None}


def _open(blob: bytes) -> tuple[tuple[int, int], bytes]:
    size = int.from_bytes(blob[:2], "little")
    return ((blob[2], blob[3]), blob[:size]) if 4 <= size <= len(blob) else ((0, 0), b"")


def _values(body: bytes, offset: int, code: str, length: int, divisor: int = 1) -> Values:
    raw, unavailable = struct.unpack_from(f"<{length}{code}", body, offset), _UNAVAILABLE[code]
    if (absent := raw.count(unavailable)) == length:
        return ()
    if not absent and divisor == 1:
        return raw
    return tuple(None if n == unavailable else n if divisor == 1 else n / divisor for n in raw)


def _fixed(
    body: bytes, layout: layouts.Layout, only: Container[str] | None, base: int = 0
) -> Fields:
    return {
        name: values
        for name, (offset, code, length, divisor) in layout.items()
        if (only is None or name in only)
        and (values := _values(body, base + offset, code, length, divisor))
    }


class _Index(NamedTuple):
    """Of a self-describing table. It fits any other that has the same tags in the same places."""

    reader: struct.Struct  # of the tags alone
    tags: tuple[int, ...]
    layout: layouts.Layout


# By a table's first 8 bytes. Health decodes every GPU's table each second, and walking it is slow.
_INDEXES: dict[bytes, _Index] = {}


def _tagged(body: bytes, only: Container[str] | None) -> Fields:
    index = _INDEXES.get(body[:8])
    if index is None or index.reader.unpack_from(body) != index.tags:
        if len(_INDEXES) >= _INDEX_LIMIT:
            _INDEXES.clear()
        index = _INDEXES[body[:8]] = _index(body)
    return _fixed(body, index.layout, only)


def _index(body: bytes) -> _Index:
    layout, shape, offset, gap = {}, "<", 8, 8
    for _ in range(struct.unpack_from("<i", body, 4)[0]):
        (tag,) = _TAG.unpack_from(body, offset)
        length, code = tag & 0x3FF, _TAG_TYPES[tag >> 20 & 0xF]
        if name := layouts.TAGS.get(tag >> 10 & 0x3FF):
            layout[name] = layouts.Field(offset + 8, code, length)
        shape += f"{gap}xQ"
        gap = length * _WIDTHS[code]
        offset += 8 + gap
    reader = struct.Struct(shape)
    return _Index(reader, reader.unpack_from(body), layout)
