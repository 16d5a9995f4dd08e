"""Replays an archive from `amdgpuctl capture`: its files as they were, and nothing made up.

The archive comes from a stranger. It is never extracted: its names are checked, its size is
bounded, and its links exist only as entries of the manifest.
"""

import gzip
import io
import json
import os
import re
import tarfile
import zlib
from pathlib import Path, PurePosixPath

from amdcore.errors import BadInput
from amdsim.machine import Machine
from amdsim.tree import Directory, Files, Symlink

_FILE_LIMIT, _TOTAL_LIMIT, _COUNT_LIMIT = 1 << 20, 64 << 20, 50_000
_MANIFEST, _VERSION = "capture.json", 1
_GZIP = b"\x1f\x8b"
_PART = r"(?!\.\.?(/|$))[\w.:+,@ -]{1,200}"
_NAME = re.compile(rf"(sys|dev)(/{_PART}){{1,32}}|usr/share/libdrm/amdgpu\.ids", re.ASCII)


def is_archive(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            head = file.read(512) if path.is_file() else b""
    except OSError:
        return False
    return head.startswith(_GZIP) or head[257:262] == b"ustar"


def read_archive(path: Path) -> dict[str, bytes]:
    """The regular files of a tar archive, plain or gzipped."""
    files, total = {}, 0
    too_large = BadInput(f"{path} is too large for a capture")
    try:
        with path.open("rb") as file:
            # Unpacked first, since tarfile reads an extended header whole, whatever its size.
            unpacked = gzip.open(file) if file.peek(2).startswith(_GZIP) else file  # noqa: SIM115
            content = unpacked.read(_TOTAL_LIMIT + 1)
        if len(content) > _TOTAL_LIMIT:
            raise too_large
        with tarfile.open(fileobj=io.BytesIO(content), mode="r:") as archive:
            for count, member in enumerate(archive):
                name, total = os.path.normpath(member.name), total + member.size
                if name.startswith(("/", "..")):
                    raise BadInput(f"{path}: {member.name!r} lies outside the archive's directory")
                if member.size > _FILE_LIMIT or total > _TOTAL_LIMIT or count > _COUNT_LIMIT:
                    raise too_large
                if member.isfile() and (reader := archive.extractfile(member)):
                    files[name] = reader.read()
                elif not member.isdir():
                    raise BadInput(f"{path}: {member.name!r} is a link or a device, not a file")
    except (tarfile.TarError, OSError, EOFError, ValueError, zlib.error) as error:
        raise BadInput(f"{path} is not a readable archive: {error}") from None
    return files


def load(path: Path) -> Machine:
    packed = read_archive(path)
    try:
        manifest = json.loads(packed.pop(_MANIFEST))
        if manifest["version"] != _VERSION:
            raise BadInput(
                f"{path} has version {manifest['version']}; this release reads {_VERSION}"
            )
        files: Files = dict.fromkeys(manifest["directories"], Directory())
        files |= {name: Symlink(target) for name, target in manifest["links"].items()}
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError):
        raise BadInput(
            f"{path} has no readable {_MANIFEST}; `amdgpuctl capture` makes one"
        ) from None
    files |= packed
    _check(path, files)
    return Machine(about=f"the capture {path.name}", driver_loaded=False, files={**files})


def _check(path: Path, files: Files) -> None:
    if len(files) > _COUNT_LIMIT:
        raise BadInput(f"{path} is too large for a capture")
    targets = [content.target for content in files.values() if isinstance(content, Symlink)]
    for name in (*files, *targets):
        if not (isinstance(name, str) and len(name) < 1000 and _NAME.fullmatch(name)):
            raise BadInput(f"{path}: {name!r:.200} lies outside the capture's sys and dev")
    # Below a link, a name would land elsewhere, and a relative link there could lead out.
    for name in (*files, "sys/bus/pci/devices/any"):
        for parent in map(str, PurePosixPath(name).parents):
            if files.get(parent, Directory()) != Directory():
                raise BadInput(f"{path}: {name!r} lies below {parent!r}, which is no directory")
