"""Talks to the health service of this node."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import grpc

from amdcore import sockets, store, streams
from amdcore.errors import BadInput, Failure
from amdcore.host import Host
from amdcore.proto import verdicts_pb2 as api
from amdcore.proto.verdicts_pb2_grpc import HealthServiceStub
from amdgpuctl import local

_TIMEOUT = 30.0


def state(host: Host) -> tuple[api.WatchVerdictsResponse, bool]:
    """The verdicts, and whether the service gave them. Otherwise they are the stored ones."""
    request = api.WatchVerdictsRequest()
    live = local.first(host, "health", lambda c: HealthServiceStub(c).WatchVerdicts, request)
    if live is not None:
        return live, True
    try:
        stored = store.read_message(streams.verdicts_file(host), api.Verdicts)
    except store.Damaged as damage:
        return api.WatchVerdictsResponse(problems=[str(damage)]), False
    return api.WatchVerdictsResponse(verdicts=stored), False


def acknowledge(host: Host, gpus: Sequence[str]) -> api.Outcome:
    """Of every GPU when none is named."""
    request = api.AcknowledgeRequest(gpus=map(_text, gpus), all=not gpus)
    with _service(host) as stub:
        return stub.Acknowledge(request, timeout=_TIMEOUT).outcome


def cordon(host: Host, gpus: Sequence[str], cordoned: bool, note: str = "") -> api.Outcome:
    request = api.SetCordonRequest(gpus=map(_text, gpus), cordoned=cordoned, note=_text(note))
    with _service(host) as stub:
        return stub.SetCordon(request, timeout=_TIMEOUT).outcome


def _text(argument: str) -> str:
    """An argument may hold bytes that are not UTF-8, which protobuf refuses."""
    return os.fsencode(argument).decode(errors="replace")


@contextmanager
def _service(host: Host) -> Iterator[HealthServiceStub]:
    path = host.socket("health")
    try:
        with sockets.connect_blocking(path) as channel:
            yield HealthServiceStub(channel)
    except (grpc.RpcError, OSError) as error:
        if isinstance(error, grpc.RpcError) and error.code() == grpc.StatusCode.INVALID_ARGUMENT:
            raise BadInput(error.details()) from None
        raise Failure(
            f"amdgpu-health does not answer on {path}; run this as root on a node where it runs"
        ) from None
