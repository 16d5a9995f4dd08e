"""Versioned state files, replaced atomically so that a crash leaves the old one or the new."""

import json
import os
import time
from pathlib import Path
from typing import Any, TypeVar

from google.protobuf.message import Message

from amdcore import logs
from amdcore.errors import Failure

log = logs.get(__name__)
M = TypeVar("M", bound=Message)
VERSION = 1
_SIZE_LIMIT = 16 << 20


class Damaged(Failure):
    """A state file exists, but this release cannot use it."""


def write_atomically(path: Path, content: bytes, mode: int = 0o600) -> None:
    """Raises OSError, and then leaves the old file as it was."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.tmp")
    try:
        with open(temporary, "wb") as file:
            os.fchmod(file.fileno(), mode)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError:
        temporary.unlink(missing_ok=True)
        raise
    directory = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)


def write(path: Path, data: dict[str, Any]) -> None:
    write_atomically(path, json.dumps({"version": VERSION, "data": data}, indent=1).encode())


def read(path: Path) -> dict[str, Any] | None:
    """None when there is no file. Raises Damaged."""
    try:
        with path.open("rb") as file:
            content = file.read(_SIZE_LIMIT + 1)
        if len(content) > _SIZE_LIMIT:
            raise ValueError(f"larger than the limit of {_SIZE_LIMIT >> 20} MiB")
        stored = json.loads(content)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, RecursionError) as error:
        raise Damaged(f"{path} is damaged: {error}") from None
    if not isinstance(stored, dict) or not isinstance(data := stored.get("data"), dict):
        raise Damaged(f"{path} is damaged: it is not a state file")
    if stored.get("version") != VERSION:
        raise Damaged(f"{path} has version {stored.get('version')}; this release reads {VERSION}")
    return data


def write_message(path: Path, message: Message) -> None:
    from google.protobuf import json_format  # slow to import, and not needed to start

    write(path, json_format.MessageToDict(message, preserving_proto_field_name=True))


def read_message(path: Path, cls: type[M]) -> M | None:
    """None when there is no file. Raises Damaged."""
    if (data := read(path)) is None:
        return None
    from google.protobuf import json_format

    try:
        return json_format.ParseDict(data, cls(), ignore_unknown_fields=True)
    except json_format.ParseError as error:
        raise Damaged(f"{path} is damaged: {error}") from None


def read_own(path: Path, cls: type[M]) -> M | None:
    """For the file's owner: `read_message`, but a damaged file is set aside and gives None."""
    try:
        return read_message(path, cls)
    except Damaged as damage:
        set_aside(path, damage)
        return None


def set_aside(path: Path, damage: Damaged) -> None:
    """For the file's owner: keeps a damaged file for a person to look at, and says so."""
    kept = path.with_name(f"{path.name}.damaged-{time.time_ns()}")
    try:
        path.rename(kept)
    except OSError as error:
        log.error(str(damage), not_moved=error)
    else:
        log.error(str(damage), kept_as=kept)
