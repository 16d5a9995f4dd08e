"""Which container holds which ids, according to the kubelet.

PodResources names pods, but says nothing of init containers, which hold devices all the same. The
checkpoint has those and the pods' UIDs, but goes on naming a pod after it has ended.
"""

import json
from collections import defaultdict
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import grpc

from amdcore import logs, sockets
from amdcore.errors import Failure
from amdcore.proto import podresources_pb2, podresources_pb2_grpc

log = logs.get(__name__)
_TIMEOUT = 5.0
_CHECKPOINT_LIMIT = 64 << 20


@dataclass(frozen=True)
class Assignment:
    resource: str
    ids: tuple[str, ...]  # sorted
    container: str
    namespace: str = ""
    pod: str = ""
    pod_uid: str = ""
    answer: str = ""  # to Allocate, as the checkpoint has it

    def named(self, like: "Assignment") -> "Assignment":
        names = (self.container, like.namespace, like.pod, self.pod_uid)
        return Assignment(self.resource, self.ids, *names, self.answer)


@dataclass(frozen=True)
class Listing:
    assignments: tuple[Assignment, ...]
    pods: frozenset[tuple[str, str]]  # with devices or without


class Lister:
    """For one caller at a time. It keeps its connection, which costs more to make than a call."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / "kubelet.sock"
        self._open = AsyncExitStack()
        self._stub: podresources_pb2_grpc.PodResourcesListerAsyncStub | None = None
        self._kubelet: object = None  # the identity of the socket that the stub is for

    async def list_pods(self) -> Listing:
        path = self._path
        if (kubelet := sockets.identity(path)) is None:
            await self.close()
            raise Failure(
                f"{path} does not exist; if the kubelet's root is moved, set --pod-resources-dir"
            )
        try:
            if not self._stub or kubelet != self._kubelet:
                await self.close()
                channel = await self._open.enter_async_context(sockets.connect(path))
                self._stub = podresources_pb2_grpc.PodResourcesListerStub(channel)
                self._kubelet = kubelet
            request = podresources_pb2.ListPodResourcesRequest()
            return _listing(await self._stub.List(request, timeout=_TIMEOUT))
        except grpc.aio.AioRpcError as error:
            await self.close()  # or its back-off would outlast the cause
            raise Failure(f"the kubelet does not answer on {path}: {error.code().name}") from None
        except OSError as error:
            raise Failure(f"cannot reach {path}: {error.strerror}") from None

    async def close(self) -> None:
        self._stub = None
        await self._open.aclose()


def _listing(answer: podresources_pb2.ListPodResourcesResponse) -> Listing:
    found = []
    for pod in answer.pod_resources:
        for container in pod.containers:
            ids: dict[str, set[str]] = defaultdict(set)
            for entry in container.devices:
                ids[entry.resource_name].update(entry.device_ids)
            found += [
                Assignment(resource, tuple(sorted(held)), container.name, pod.namespace, pod.name)
                for resource, held in ids.items()
            ]
    return Listing(
        tuple(found), frozenset((pod.namespace, pod.name) for pod in answer.pod_resources)
    )


def read_checkpoint(directory: Path) -> tuple[Assignment, ...] | None:
    """None when it exists and cannot be understood."""
    path = directory / "kubelet_internal_checkpoint"
    try:
        if path.stat().st_size > _CHECKPOINT_LIMIT:
            raise ValueError(f"larger than the limit of {_CHECKPOINT_LIMIT >> 20} MiB")
        found = _parse(path.read_bytes())
    except FileNotFoundError:
        found = ()
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        log.standing(
            "checkpoint", f"cannot read {path}, so any GPU may be in use", error=repr(error)
        )
        return None
    log.standing("checkpoint", None)
    return found


@lru_cache(maxsize=1)
def _parse(content: bytes) -> tuple[Assignment, ...]:
    return tuple(
        Assignment(
            str(entry["ResourceName"]),
            tuple(sorted(str(id) for ids in entry["DeviceIDs"].values() for id in ids)),
            str(entry["ContainerName"]),
            pod_uid=str(entry["PodUID"]),
            answer=str(entry.get("AllocResp") or ""),
        )
        for entry in json.loads(content)["Data"]["PodDeviceEntries"] or ()
    )
