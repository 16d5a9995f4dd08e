"""What can be learnt on the node itself: the driver's files, and the services that run."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import grpc

from amdcore import sockets
from amdcore.driver.scan import Scanner
from amdcore.host import Host
from amdcore.model import Inventory
from amdcore.proto import grants_pb2, grants_pb2_grpc, holds_pb2, verdicts_pb2

T = TypeVar("T")
_TIMEOUT = 5.0


@dataclass(frozen=True)
class Snapshot:
    inventory: Inventory
    plugin: grants_pb2.WatchGrantsResponse | None  # None when it does not answer
    verdicts: verdicts_pb2.Verdicts | None = None
    partition: holds_pb2.PartitionStatus | None = None  # of the last request


def first(
    host: Host, service: str, method: Callable[[Any], Callable[..., Iterator[T]]], request: object
) -> T | None:
    """The present state of a service's stream; None when the service does not answer."""
    try:
        with sockets.connect_blocking(host.socket(service)) as channel:
            return next(method(channel)(request, timeout=_TIMEOUT), None)
    except (grpc.RpcError, OSError):
        return None


def grants(host: Host) -> grants_pb2.WatchGrantsResponse | None:
    stub, request = grants_pb2_grpc.PluginServiceStub, grants_pb2.WatchGrantsRequest()
    return first(host, "plugin", lambda channel: stub(channel).WatchGrants, request)


def snapshot(host: Host) -> Snapshot:
    from amdgpuctl import health_client
    from amdgpuctl.partition import node

    inventory = Scanner(host).scan()
    request = node.record(host, inventory).status
    verdicts = health_client.state(host)[0].verdicts
    return Snapshot(inventory, grants(host), verdicts, request if request.state else None)
