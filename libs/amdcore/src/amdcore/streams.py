"""Follows the state that another service owns.

An owner sends its whole state first and again after every change. A follower reconnects by itself
and keeps the last state meanwhile. Verdicts and holds start from their files, because an upgrade
or a reboot stops every service at once.
"""

import asyncio
from collections.abc import AsyncIterable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

import grpc

from amdcore import logs, sockets, store
from amdcore.cell import Cell
from amdcore.directory_watch import DirectoryWatch
from amdcore.host import Host
from amdcore.proto import (
    grants_pb2,
    grants_pb2_grpc,
    holds_pb2,
    holds_pb2_grpc,
    verdicts_pb2,
    verdicts_pb2_grpc,
)

log = logs.get(__name__)
T = TypeVar("T")
_RETRY = 5.0  # a new socket ends the wait early


class Follower(Generic[T]):
    def __init__(self, path: Path, call: Callable[[Any], AsyncIterable[T]], initial: T) -> None:
        self._path, self._call = path, call
        self.state = Cell(initial)
        self.live = Cell(False)  # whether `state` comes from an owner that is still there

    async def run(self) -> None:
        with DirectoryWatch(self._path.parent) as directory:
            while True:
                if self._path.exists():
                    await self._follow()
                await directory.wait(_RETRY)

    async def caught_up(self, timeout: float) -> None:
        """Waits for a running owner's state, which is newer than a file it could not write."""
        if sockets.is_served(self._path):
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await self.live.until(bool)

    async def _follow(self) -> None:
        try:
            async with sockets.connect(self._path) as channel:
                async for state in self._call(channel):
                    self.state.set(state)
                    self.live.set(True)
        except (grpc.aio.AioRpcError, OSError) as error:
            log.debug("no stream", socket=self._path, error=error)
        if self.live.value:
            log.info("lost a service; its last state stands", socket=self._path)
        self.live.set(False)


def verdicts_file(host: Host) -> Path:
    return host.state_dir / "verdicts.json"


def verdicts_copies(host: Host) -> tuple[Path, Path, Path]:
    """The file, its twin, and a spare that exists while the state directory cannot be written."""
    return verdicts_file(host), host.state_dir / "health.json", host.run_dir / "health.json"


def holds_file(host: Host) -> Path:
    return host.state_dir / "holds.json"


def grants_file(host: Host) -> Path:
    return host.state_dir / "grants.json"


def verdicts(host: Host) -> Follower[verdicts_pb2.WatchVerdictsResponse]:
    request = verdicts_pb2.WatchVerdictsRequest()
    copies = (_stored(path, verdicts_pb2.Verdicts) for path in verdicts_copies(host))
    stored = max(filter(None, copies), key=lambda copy: copy.revision, default=None)
    return Follower(
        host.socket("health"),
        lambda channel: verdicts_pb2_grpc.HealthServiceStub(channel).WatchVerdicts(request),
        verdicts_pb2.WatchVerdictsResponse(verdicts=stored),
    )


def holds(host: Host) -> Follower[holds_pb2.WatchHoldsResponse]:
    request = holds_pb2.WatchHoldsRequest()
    return Follower(
        host.socket("partitioner"),
        lambda channel: holds_pb2_grpc.PartitionerServiceStub(channel).WatchHolds(request),
        holds_pb2.WatchHoldsResponse(holds=_stored(holds_file(host), holds_pb2.Holds)),
    )


def grants(host: Host) -> Follower[grants_pb2.WatchGrantsResponse]:
    """Starts incomplete and empty: only a live plugin can say that a GPU is free."""
    request = grants_pb2.WatchGrantsRequest()
    return Follower(
        host.socket("plugin"),
        lambda channel: grants_pb2_grpc.PluginServiceStub(channel).WatchGrants(request),
        grants_pb2.WatchGrantsResponse(),
    )


def _stored(path: Path, cls: type[store.M]) -> store.M | None:
    try:
        return store.read_message(path, cls)
    except store.Damaged as damage:
        log.error(f"{damage}; going on without it until its owner speaks")
        return None
