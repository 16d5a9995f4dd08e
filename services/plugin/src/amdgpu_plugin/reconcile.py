"""Works out the grants from the kubelet's two accounts of them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from amdcore.model import Inventory
from amdgpu_plugin import catalog
from amdgpu_plugin.grants import Grant, Place, add_up
from amdgpu_plugin.kubelet import answers
from amdgpu_plugin.kubelet.records import Assignment


def reconcile(
    listed: Iterable[Assignment],
    checkpoint: Iterable[Assignment],
    earlier: Sequence[Grant],
    inventory: Inventory,
) -> list[Grant]:
    """`earlier` remembers what ids stood for, since their devices may be gone by now."""
    placed = [grant for grant in earlier if grant.shares and all(s.bdf for s in grant.shares)]
    by_holder = {(g.resource, g.ids, g.pod_uid, g.container): g for g in placed if g.pod_uid}
    by_ids = {(grant.resource, grant.ids): grant for grant in placed}
    places = {device.id: (device.bdf, device.partition) for device in inventory.devices}
    grants = []
    for found, is_init in _merge(_ours(listed), _ours(checkpoint)):
        grant = by_holder.get((found.resource, found.ids, found.pod_uid, found.container))
        grant = grant or _new(found, by_ids.get((found.resource, found.ids)), inventory)
        namespace, pod = found.namespace or grant.namespace, found.pod or grant.pod
        kind = grant.kind or ("init" if is_init else "")
        # HAMi's Allocate waits for this, and nearly every grant is as it was.
        if (namespace, pod, kind) != (grant.namespace, grant.pod, grant.kind):
            grant = replace(grant, namespace=namespace, pod=pod, kind=kind)
        grants.append(_relocated(grant, places))
    return grants


def _relocated(grant: Grant, places: Mapping[str, Place]) -> Grant:
    """Platform devices are numbered across the host, so a reboot can move an id to another GPU."""
    now = [places.get(share.device_id, share.place) for share in grant.shares]
    if now == [share.place for share in grant.shares]:
        return grant
    moved = zip(grant.shares, now, strict=True)
    return replace(grant, shares=tuple(replace(s, bdf=bdf, partition=n) for s, (bdf, n) in moved))


def covered(pending: Grant, known: Sequence[Grant], listed: Sequence[Grant]) -> bool:
    """Whether the kubelet's account now has a grant that Allocate made."""
    if pending.pod_uid:
        own = (pending.resource, pending.pod_uid, pending.container)
        return any((g.resource, g.pod_uid, g.container) == own for g in known)
    if pending.hook_directory:
        return any(grant.hook_directory == pending.hook_directory for grant in known)
    return {id for g in listed if g.resource == pending.resource for id in g.ids} >= {*pending.ids}


def _new(found: Assignment, similar: Grant | None, inventory: Inventory) -> Grant:
    """`similar` is the latest grant of the same ids."""
    answer = answers.read(found.answer)
    if similar and not answer and similar.container in ("", found.container):
        return replace(similar, container=found.container, pod_uid=found.pod_uid or similar.pod_uid)
    pooled = any("#" in id for id in found.ids)
    if answer and pooled:
        shares = answer.shares(inventory)
    elif similar:
        shares = similar.shares
    else:
        shares = add_up(catalog.share_of(id, inventory) for id in found.ids)
    return Grant(
        found.resource,
        found.ids,
        shares,
        container=found.container,
        pod_uid=found.pod_uid,
        # A whole GPU may have gone to a pod that the scheduler does not know.
        booked=pooled and any(share.cus for share in shares),
        hook_library=answer.hook_library if answer else "",
        hook_directory=answer.hook_directory if answer else "",
    )


def _ours(assignments: Iterable[Assignment]) -> list[Assignment]:
    return [a for a in assignments if a.ids and catalog.is_ours(a.resource, a.ids)]


def _merge(listed: list[Assignment], checkpoint: list[Assignment]) -> list[tuple[Assignment, bool]]:
    """Gives listed containers their pod's UID, and adds those that only the checkpoint has.

    Of those, one whose ids a listed container of its pod has too is an init container.
    """
    unmatched = {(entry.resource, entry.ids, entry.container): entry for entry in checkpoint}
    merged = []
    for found in listed:
        entry = unmatched.pop((found.resource, found.ids, found.container), None)
        merged.append(entry.named(found) if entry else found)
    pods = {found.pod_uid: found for found in merged}
    running = {(found.pod_uid, id) for found in merged for id in found.ids}
    result = [(found, False) for found in merged]
    for entry in unmatched.values():
        if named := pods.get(entry.pod_uid):
            entry = entry.named(named)
        result.append((entry, any((entry.pod_uid, id) in running for id in entry.ids)))
    return result
