"""Finds which container each process on a GPU belongs to, through the host's /proc."""

import re
from collections.abc import Sequence
from dataclasses import replace

from amdcore.driver import processes, sysfs
from amdcore.host import Host
from amdgpu_plugin.grants import Grant

# The systemd cgroup driver spells a UID with underscores. A static pod's has no separators.
_POD_UID = re.compile(r"[/-]pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})")


def with_pids(host: Host, grants: Sequence[Grant]) -> list[Grant]:
    owners: dict[tuple[str, str], list[int]] = {}
    for pid in processes.pids(host) if grants else ():
        if match := _POD_UID.search(sysfs.text(host.path(f"/proc/{pid}/cgroup")) or ""):
            uid = match[1].replace("_", "-")
            names = [grant.container for grant in grants if grant.pod_uid == uid]
            if names:
                # Init containers come last, so a process of no known container goes to an app's.
                own = _container(host, pid, uid) if len(set(names)) > 1 else None
                owners.setdefault((uid, own if own and own in names else names[0]), []).append(pid)
    found = ((grant, tuple(owners.get((grant.pod_uid, grant.container), ()))) for grant in grants)
    return [grant if grant.pids == pids else replace(grant, pids=pids) for grant, pids in found]


def _container(host: Host, pid: int, uid: str) -> str | None:
    """A cgroup has only the runtime's id; the termination log's mount has the container's name."""
    try:
        mounts = host.path(f"/proc/{pid}/mountinfo").read_text(errors="replace")
    except OSError:
        return None
    match = re.search(rf"/pods/{uid}/containers/([^/\s]+)/", mounts)
    return match[1] if match else None
