"""The Container Device Interface spec, which can also give a container the render group."""

import json
import stat
from collections.abc import Collection, Sequence
from pathlib import Path

from amdcore import logs, store
from amdcore.host import Host
from amdcore.model import Device

log = logs.get(__name__)
_KIND = "amd.com/gpu"


def _name(device: Device) -> str:
    return device.id.replace(":", "-")


def qualified_name(device: Device) -> str:
    return f"{_KIND}={_name(device)}"


def spec(devices: Sequence[Device], groups: Collection[int]) -> dict[str, object]:
    def nodes(*paths: str) -> dict[str, object]:
        return {"deviceNodes": [{"path": path, "permissions": "rw"} for path in paths]}

    return {
        # The oldest version that has the fields used, since a runtime refuses newer ones.
        "cdiVersion": "0.7.0" if groups else "0.5.0",
        "kind": _KIND,
        "containerEdits": nodes("/dev/kfd")
        | ({"additionalGids": sorted(groups)} if groups else {}),
        "devices": [{"name": _name(d), "containerEdits": nodes(*d.nodes)} for d in devices],
    }


def needed_groups(host: Host, devices: Sequence[Device]) -> set[int]:
    """The groups without which a process that is not root cannot compute on the devices."""
    groups = set()
    for path in ("/dev/kfd", *(device.render_node for device in devices)):
        try:
            status = host.path(path).stat()
        except OSError:
            continue
        if status.st_gid and status.st_mode & stat.S_IWGRP and not status.st_mode & stat.S_IWOTH:
            groups.add(status.st_gid)
    return groups


class SpecFile:
    """It outlives the plugin, because restarting containers still refer to it."""

    def __init__(self, host: Host, directory: Path, enabled: bool) -> None:
        self._host, self._enabled = host, enabled
        self._devices: Sequence[Device] = ()
        if directory.is_relative_to("/var/run") and host.path("/var/run").is_symlink():
            # An absolute link to /run would lead out of the host's root and into the container.
            directory = "/run" / directory.relative_to("/var/run")
        self._path = host.path(directory) / "amdgpu-k8s.json"

    def ensure(self) -> bool:
        """Whether the file now describes the devices, so that their CDI names will resolve."""
        if not self._enabled or not (devices := self._devices):
            return False
        content = json.dumps(spec(devices, needed_groups(self._host, devices)), indent=1).encode()
        try:
            if not self._path.is_file() or self._path.read_bytes() != content:
                store.write_atomically(self._path, content, 0o644)
        except OSError as error:
            log.standing(
                "write", "cannot write the CDI spec; pods get device nodes alone", error=str(error)
            )
            return False
        log.standing("write", None)
        return True

    def update(self, devices: Sequence[Device]) -> None:
        """Excluded GPUs belong here too, since a pod from before the exclusion may restart."""
        self._devices = devices
        groups = () if self.ensure() else sorted(needed_groups(self._host, devices))
        advice = (
            f"the device nodes belong to group {', '.join(map(str, groups))}: a pod that is not "
            "root needs it in supplementalGroups, or this plugin needs --cdi"
        )
        log.standing("groups", advice if groups else None)
