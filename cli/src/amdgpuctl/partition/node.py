"""What the verbs share: the node's partitioner if one runs, and its files if none does."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import grpc

from amdcore import sockets, store
from amdcore.errors import BadInput, Failure
from amdcore.host import Host
from amdcore.model import Inventory
from amdcore.proto import holds_pb2, holds_pb2_grpc
from amdgpu_partitioner import journal, library, profiles, status
from amdgpu_partitioner.profiles import Library, Profile

TIMEOUT = 60.0


def is_served(host: Host) -> bool:
    return sockets.is_served(host.socket("partitioner"))


@contextmanager
def partitioner(host: Host) -> Iterator[holds_pb2_grpc.PartitionerServiceStub]:
    try:
        with sockets.connect_blocking(host.socket("partitioner")) as channel:
            yield holds_pb2_grpc.PartitionerServiceStub(channel)
    except grpc.RpcError as error:
        if error.code() in (grpc.StatusCode.FAILED_PRECONDITION, grpc.StatusCode.ABORTED):
            raise Failure(error.details()) from None
        raise Failure(
            f"amdgpu-partitioner stopped answering ({error.details()}); "
            "it takes up an unfinished request when it is back"
        ) from None


def record(host: Host, inventory: Inventory) -> holds_pb2.PartitionRecord:
    """Blank when it is damaged or not ours to read: a query needs no root."""
    try:
        stored = store.read_message(journal.record_file(host), holds_pb2.PartitionRecord)
    except store.Damaged:
        stored = None
    return journal.up_to_date(stored or holds_pb2.PartitionRecord(), inventory, host.boot_id())


def profiles_of(host: Host, given: Path | None) -> Library:
    if given is None and is_served(host):
        with partitioner(host) as stub:
            state = stub.GetPartitionState(holds_pb2.GetPartitionStateRequest(), timeout=TIMEOUT)
        if state.profiles_error:
            raise BadInput(state.profiles_error)
        return profiles.parse(state.profiles, state.profiles_source)
    inherited = Path(name) if (name := os.environ.get("AMDGPU_PROFILES")) else None
    found = library.load(library.location(host, given or inherited))
    if found.broken:
        raise BadInput(found.broken.message)
    return found


def profile(host: Host, given: Path | None, name: str) -> Profile:
    found = profiles_of(host, given).get(name)
    if isinstance(found, status.Refusal):
        raise BadInput(found.message)
    return found
