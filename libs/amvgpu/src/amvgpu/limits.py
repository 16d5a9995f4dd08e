"""Renders the read-only file that tells the library what a container was granted.

It is NAME=value lines, mostly under the names of the environment variables that it overrules.
"""

import re
from dataclasses import dataclass

VERSION = 1
MAX_DEVICES = 64

_CUS = re.compile(r"([0-9]+(-[0-9]+)?(,[0-9]+(-[0-9]+)?)*)?")
_UUID = re.compile(r"(GPU-[0-9a-fA-F]{16})?")


@dataclass(frozen=True)
class Device:
    memory_bytes: int
    # Its rank in KFD node order among the container's devices: what a number in
    # ROCR_VISIBLE_DEVICES means there.
    index: int
    # Its part of HSA_CU_MASK, such as "0-31,64-95". Empty for every CU.
    cus: str = ""
    # "GPU-" and 16 hex digits. Empty if it is zero, or shared with another granted device.
    uuid: str = ""

    def __post_init__(self) -> None:
        if not 0 < self.memory_bytes < 2**63:
            raise ValueError(f"a memory limit of {self.memory_bytes} bytes is out of range")
        if not _CUS.fullmatch(self.cus):
            raise ValueError(f"{self.cus!r} is not a CU list such as '0-31,64-95'")
        if not _UUID.fullmatch(self.uuid):
            raise ValueError(f"{self.uuid!r} is not 'GPU-' followed by 16 hex digits")


@dataclass(frozen=True)
class Limits:
    # Every device of the container, whole ones too, in the order of ROCR_VISIBLE_DEVICES.
    devices: tuple[Device, ...]
    oversubscribe: bool = False

    def __post_init__(self) -> None:
        count = len(self.devices)
        if not 0 < count <= MAX_DEVICES:
            raise ValueError(f"a container has 1 to {MAX_DEVICES} devices, not {count}")
        indexes = [device.index for device in self.devices]
        if sorted(indexes) != list(range(count)):
            raise ValueError(f"device indexes {indexes} must be 0 to {count - 1}, once each")


def render_limits(limits: Limits) -> bytes:
    devices = limits.devices
    values = {
        "AMVGPU_LIMITS_VERSION": VERSION,
        "AMVGPU_DEVICE_INDEXES": ",".join(str(d.index) for d in devices),
        "ROCR_VISIBLE_DEVICES": ",".join(d.uuid or str(d.index) for d in devices),
        "HSA_CU_MASK": ";".join(f"{i}:{d.cus}" for i, d in enumerate(devices) if d.cus),
        "HIP_OVERSUBSCRIBE": "true" if limits.oversubscribe else "",
        **{f"HIP_DEVICE_MEMORY_LIMIT_{i}": d.memory_bytes for i, d in enumerate(devices)},
        # For a device outside the grant. Being last, it also shows that the file is whole.
        "HIP_DEVICE_MEMORY_LIMIT": min(d.memory_bytes for d in devices),
    }
    return "".join(f"{name}={value}\n" for name, value in values.items() if value).encode()
