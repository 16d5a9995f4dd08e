"""Works out the grants from the kubelet's two accounts of them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from amdcore.model import Inventory
from amdgpu_plugin import catalog
from amdgpu_plugin.grants import Grant
from amdgpu_plugin.kubelet.records import Assignment


def reconcile(
    listed: Iterable[Assignment],
    checkpoint: Iterable[Assignment],
    earlier: Sequence[Grant],
    inventory: Inventory,
) -> list[Grant]:
    """`earlier` remembers what ids stood for, since their devices may be gone by now."""
    remembered = {
        (grant.resource, id): share
        for grant in earlier
        for id, share in zip(grant.ids, grant.shares, strict=False)
        if share.bdf
    }
    return [
        Grant(
            found.resource,
            found.ids,
            tuple(
                remembered.get((found.resource, id)) or catalog.share_of(id, inventory)
                for id in found.ids
            ),
            found.namespace,
            found.pod,
            found.container,
            found.pod_uid,
        )
        for found in _merge(_ours(listed), _ours(checkpoint))
    ]


def _ours(assignments: Iterable[Assignment]) -> list[Assignment]:
    return [found for found in assignments if found.ids and catalog.is_ours(found.resource)]


def _merge(listed: list[Assignment], checkpoint: list[Assignment]) -> list[Assignment]:
    """Gives listed containers their pod's UID, and adds those that only the checkpoint has."""
    unmatched = {(entry.resource, entry.ids, entry.container): entry for entry in checkpoint}
    merged = []
    for found in listed:
        entry = unmatched.pop((found.resource, found.ids, found.container), None)
        merged.append(replace(found, pod_uid=entry.pod_uid) if entry else found)
    pods = {found.pod_uid: found for found in merged}
    for entry in unmatched.values():
        named = pods.get(entry.pod_uid)
        merged.append(replace(entry, namespace=named.namespace, pod=named.pod) if named else entry)
    return merged
