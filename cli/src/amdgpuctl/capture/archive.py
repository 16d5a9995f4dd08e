"""A capture as a .tar.gz: the manifest, then plain files. It names no host, user or time."""

import gzip
import io
import json
import tarfile
import zlib
from pathlib import Path

from amdcore.errors import BadInput, Failure
from amdgpuctl.capture.collector import Capture

_MANIFEST, _VERSION, _MANIFEST_LIMIT = "capture.json", 1, 1 << 20


def pack(found: Capture) -> bytes:
    manifest = {
        "version": _VERSION,
        "links": found.links,
        "directories": sorted(name for name in found.directories if "/" in name),
        "unread": found.unread,
    }
    stated = json.dumps(manifest, indent=1, sort_keys=True).encode()
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for name, content in ((_MANIFEST, stated), *sorted(found.files.items())):
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return gzip.compress(buffer.getvalue(), 6, mtime=0)


def unread(content: bytes) -> dict[str, list[str]]:
    """What the capture lacks, by reason."""
    found: dict[str, list[str]] = {}
    try:
        with gzip.open(io.BytesIO(content)) as unpacked:
            head = unpacked.read(tarfile.BLOCKSIZE + _MANIFEST_LIMIT)[tarfile.BLOCKSIZE :]
        manifest, _ = json.JSONDecoder().raw_decode(head.decode(errors="replace"))
        for name, reason in manifest["unread"].items():
            found.setdefault(str(reason), []).append(name)
    except (OSError, EOFError, zlib.error, ValueError, LookupError, TypeError, AttributeError):
        raise Failure("what the node sent is not a capture") from None
    return found


def save(path: Path, content: bytes) -> None:
    try:
        file = path.open("xb")
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from None
    try:
        with file:
            file.write(content)
    except OSError as error:
        path.unlink(missing_ok=True)
        raise Failure(f"cannot write {path}: {error.strerror}") from None
