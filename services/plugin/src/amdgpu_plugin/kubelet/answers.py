"""Reads an answer to Allocate back from the kubelet's checkpoint.

It is what the container really got, from this plugin or from HAMi's, and no pod can write it.
"""

import base64
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import PurePath

from google.protobuf.message import DecodeError

import amvgpu
from amdcore.model import Inventory
from amdcore.proto import deviceplugin_pb2 as api
from amdgpu_plugin import masks
from amdgpu_plugin.grants import MIB, Share


@dataclass(frozen=True)
class Answer:
    nodes: tuple[str, ...] = ()  # one node of each device, in the container's order
    cus: dict[int, int] = field(default_factory=dict)  # by place in that order
    vram: dict[int, int] = field(default_factory=dict)
    hook_library: str = ""
    hook_directory: str = ""

    def shares(self, inventory: Inventory) -> tuple[Share, ...]:
        """A device that is gone has a share with no BDF."""
        known = {node: device for device in inventory.devices for node in device.nodes}
        found = []
        for at, node in enumerate(self.nodes):
            share = Share("", 0, node)
            if device := known.get(node):
                share = Share.whole(device)
                cus, vram = self.cus.get(at, 0), self.vram.get(at, 0)
                # HAMi's plugin sets no limit where dmem alone caps the container.
                if vram or cus not in (0, masks.span(0, device.cus)):
                    share = replace(share, cus=cus, vram_limit_bytes=vram)
            found.append(share)
        return tuple(found)


@lru_cache(maxsize=1024)
def read(encoded: str) -> Answer | None:
    """None when there is none, or it cannot be understood."""
    try:
        response = api.ContainerAllocateResponse.FromString(base64.b64decode(encoded))
        nodes = [spec.host_path for spec in response.devices if "/renderD" in spec.host_path]
        # With CDI, HAMi's plugin names cards in place of nodes.
        nodes = nodes or [f"/dev/dri/{d.name.partition('=')[2]}" for d in response.cdi_devices]
        sets = (part.partition(":") for part in response.envs.get("HSA_CU_MASK", "").split(";"))
        sizes = {at: response.envs.get(f"HIP_DEVICE_MEMORY_LIMIT_{at}") for at in range(len(nodes))}
        mounted = {mount.container_path: PurePath(mount.host_path) for mount in response.mounts}
        answer = Answer(
            tuple(nodes),
            {int(at): masks.parse(cus) for at, _, cus in sets if at},
            {at: int(size.removesuffix("m")) * MIB for at, size in sizes.items() if size},
            mounted.get(amvgpu.CONTAINER_LIBRARY, PurePath()).name,
            mounted.get(amvgpu.CONTAINER_LIMITS, PurePath()).parent.name,
        )
    except (ValueError, DecodeError):
        return None
    return answer if nodes and all(0 <= n < 1 << 62 for n in answer.vram.values()) else None
