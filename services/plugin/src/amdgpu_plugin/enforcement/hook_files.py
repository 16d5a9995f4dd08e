"""The hook's files on the host: the library, and each sliced container's limits and accounts.

The kubelet replays an answer to Allocate for as long as its pod lives, also after an upgrade or a
reboot. So the files stay until no grant names them, and a library is never rewritten.
"""

import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import amvgpu
from amdcore import logs, store
from amdcore.driver import sysfs
from amdcore.host import Host
from amdgpu_plugin.grants import Grant

log = logs.get(__name__)
_LIBRARIES, _CONTAINERS = (f"{Host().state_dir}/{name}" for name in ("hook", "containers"))
_LIBRARY, _DIRECTORY = re.compile(r"libamvgpu-[0-9a-f]{16}\.so"), re.compile(r"[0-9a-f]{32}")


@dataclass(frozen=True)
class Mount:
    container_path: str
    host_path: str
    read_only: bool


def has_files(grant: Grant) -> bool:
    return bool(
        _DIRECTORY.fullmatch(grant.hook_directory) and _LIBRARY.fullmatch(grant.hook_library)
    )


def mounts(grant: Grant) -> tuple[Mount, ...]:
    if not grant.hook_directory:
        return ()
    own = f"{_CONTAINERS}/{grant.hook_directory}"
    return (
        Mount(amvgpu.CONTAINER_LIBRARY, f"{_LIBRARIES}/{grant.hook_library}", True),
        Mount(amvgpu.CONTAINER_LIMITS, f"{own}/limits", True),
        Mount(amvgpu.CONTAINER_ACCOUNTS, f"{own}/accounts", False),
    )


def accounts(host: Host, grant: Grant) -> Path:
    return host.path(_CONTAINERS) / grant.hook_directory / "accounts"


class HookFiles:
    def __init__(self, host: Host, needed: bool) -> None:
        self._host = host
        self._library: amvgpu.Library | None = None
        try:
            self._library = amvgpu.find_library() if needed else None
        except amvgpu.LibraryMissingError as error:
            log.warning(str(error), effect="slices get a mask, and only dmem limits their VRAM")

    def assign(self, grant: Grant) -> Grant:
        """Only names the files. `write` makes them when the container is about to start."""
        if not grant.sliced or not self._library:
            return grant
        return replace(grant, hook_library=self._library.name, hook_directory=os.urandom(16).hex())

    def write(self, grant: Grant, limits: amvgpu.Limits) -> None:
        """Makes or mends the files. Raises OSError or LibraryMissingError."""
        library, limits_file, accounts_file = (self._host.path(m.host_path) for m in mounts(grant))
        self._host.path(_CONTAINERS).mkdir(mode=0o700, parents=True, exist_ok=True)
        for path in (library, limits_file, accounts_file):
            if path.is_dir():  # a runtime makes one for a mount whose source is missing
                shutil.rmtree(path)
        current = self._library or (None if library.exists() else amvgpu.find_library())
        # If an older release's library is lost, this one stands in, so that its pods can start.
        if current and (current.name == library.name or not library.exists()):
            _keep(library, current.path.read_bytes(), 0o555)
        _keep(limits_file, amvgpu.render_limits(limits), 0o444)
        amvgpu.create_accounts(accounts_file)

    def shrink(self, grants: Iterable[Grant]) -> None:
        """A container can write to its accounts, and must not fill the host's disk that way."""
        for grant in filter(has_files, grants):
            with suppress(OSError):
                status = (path := accounts(self._host, grant)).lstat()
                if max(status.st_size, status.st_blocks * 512 // 2) > amvgpu.ACCOUNTS_SIZE:
                    amvgpu.create_accounts(path)

    def unused(self, grants: Iterable[Grant]) -> list[Path]:
        names = {name for grant in grants for name in (grant.hook_library, grant.hook_directory)}
        names.add(self._library.name if self._library else "")
        return [
            self._host.path(parent) / name
            for parent, form in ((_LIBRARIES, _LIBRARY), (_CONTAINERS, _DIRECTORY))
            for name in sysfs.names(self._host.path(parent))
            if name not in names and form.fullmatch(name)
        ]

    def remove(self, path: Path) -> None:
        try:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        except OSError as error:
            log.standing("remove", f"cannot clean up in {path.parent}: {error.strerror}")


def _keep(path: Path, content: bytes, mode: int) -> None:
    if not path.is_file() or path.stat().st_size != len(content) or path.read_bytes() != content:
        store.write_atomically(path, content, mode)
