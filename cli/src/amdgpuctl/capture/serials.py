"""Replaces serial numbers with random ones. Equal ones stay equal, and 0 stays 0."""

import re
import secrets
from collections import defaultdict
from collections.abc import Mapping

_KFD_ID = re.compile(rb"^(unique_id|hive_id) ([0-9]{1,20})", re.MULTILINE)


def replaced(files: Mapping[str, bytes]) -> dict[str, bytes]:
    # Random, not hashed: a board's serial number is short enough to be found from its hash.
    new: dict[object, int] = defaultdict(lambda: secrets.randbits(63) | 1 << 63, {0: 0})

    def replace(name: str, content: bytes) -> bytes:
        if name == "properties":
            return _KFD_ID.sub(lambda m: b"%b %d" % (m[1], new[int(m[2])]), content)
        if not (text := content.strip(b"\0\n ")):
            return content
        if name == "unique_id":
            return b"%016x\n" % new[int(text, 16) if re.fullmatch(b"[0-9a-fA-F]+", text) else text]
        return b"%012d\n" % (new[text] % 10**12) if name == "serial_number" else content

    return {name: replace(name.rpartition("/")[2], content) for name, content in files.items()}
