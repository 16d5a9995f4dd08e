"""The first thing that keeps a pod off one node that has its kind of GPU."""

from collections import Counter
from collections.abc import Mapping, Sequence

from amdcore import summary
from amdcore.kube import Json
from amdgpuctl import output
from amdgpuctl.fleet import hami
from amdgpuctl.fleet.nodes import Node
from amdgpuctl.why import Reason, demands


def first(
    pod: Json, wanted: Mapping[str, int], node: Node, tenants: Sequence[Json] | None
) -> Reason | None:
    """`tenants` are the node's pods; None where the user may not list them."""
    if not demands.selects(pod, node):
        return Reason(
            "not-selected",
            "the pod's nodeSelector or affinity rules the node out",
            "compare them with the node's labels",
        )
    if node.down:
        return Reason("node-not-ready", "the node is not Ready", "see `kubectl describe node`")
    if taints := demands.untolerated(pod, node):
        key, value, effect = taints[0]["key"], taints[0].get("value"), taints[0]["effect"]
        if key == "node.kubernetes.io/unschedulable":
            return Reason("node-cordoned", "the node is cordoned", "run `kubectl uncordon`")
        spelt = key + f"={value}" * bool(value) + f":{effect}"
        remedy = f"add the toleration {{key: {key}, operator: Exists}}, or remove the taint"
        return Reason("taint", f"the pod does not tolerate the taint {spelt}", remedy)
    for name, count in wanted.items():
        if found := _shortage(name, count, node, tenants):
            return found
    return _unbookable(pod, wanted, node, tenants or ()) if by_hami(pod, node) else None


def by_hami(pod: Json, node: Node) -> bool:
    return pod["spec"].get("schedulerName", "default-scheduler") != "default-scheduler" and bool(
        hami.devices(node)
    )


def total(name: str, node: Node) -> int:
    stated = [r.total for r in node.summary.resources if r.name == name] if node.summary else []
    return node.capacity.get(name) or sum(stated)


def _shortage(name: str, count: int, node: Node, tenants: Sequence[Json] | None) -> Reason | None:
    if count > total(name, node):
        message = f"the pod needs {count} {name} on one node, and the node has {total(name, node)}"
        return Reason("too-large", message, "ask for fewer, or spread the work over several pods")
    holders: Counter[str] = Counter()
    for other in tenants or ():
        holders["{namespace}/{name}".format(**other["metadata"])] = demands.of_pod(other)[name]
    used = holders.total()
    if tenants is None and node.summary:
        used = sum(r.used or 0 for r in node.summary.resources if r.name == name)
    free = max(node.allocatable.get(name, 0) - used, 0)
    if free >= count:
        return None
    lack = f"the pod needs {count} {name} and {free} {'is' if free == 1 else 'are'} free"
    if total(name, node) - used >= count:
        return _withdrawn(node, lack)
    users = output.some([holder for holder, _ in (+holders).most_common()])
    remedy = "wait for those pods, or ask for fewer"
    return Reason("too-few-free", f"{lack}; {used} in use" + f" by {users}" * bool(users), remedy)


def _withdrawn(node: Node, lack: str) -> Reason:
    gpus = node.summary.gpus if node.summary and not node.stale else ()
    if unfit := [gpu for gpu in gpus if gpu.health in summary.WITHDRAWN]:
        named = output.some([f"{gpu.bdf} is {gpu.health}" for gpu in unfit])
        return Reason("unhealthy", f"{lack}: {named}", "`health --node NAME` names the next step")
    if held := [gpu.bdf for gpu in gpus if gpu.held]:
        remedy = "wait for it to end; `status --node NAME` says what it waits for"
        return Reason("held", f"{lack}: a repartition holds {output.some(held)}", remedy)
    return Reason(
        "not-allocatable",
        f"{lack}: the kubelet counts the rest as unhealthy",
        "run `doctor --node NAME`",
    )


def _unbookable(
    pod: Json, wanted: Mapping[str, int], node: Node, tenants: Sequence[Json]
) -> Reason | None:
    left = hami.remaining(hami.devices(node), tenants)
    for asked in map(demands.of_container, demands.containers(pod)):
        count, percent = sum(asked[name] for name in wanted), asked[demands.CORES] or 100
        fitting = [
            whole
            for whole, rest in left.items()
            if rest.count > 0
            and rest.devmem
            >= (asked[demands.MEMORY] or whole.devmem * (asked[demands.MEMORY_SHARE] or 100) // 100)
            and rest.devcore >= max(whole.devcore * percent // 100, 1)
        ]
        if sum(device.health for device in fitting) >= count:
            continue
        if len(fitting) >= count:
            return _withdrawn(node, "the devices with enough room are closed to HAMi's scheduler")
        mib, cus = (
            max(max(getattr(d, n) for d in left.values()), 0) for n in ("devmem", "devcore")
        )
        memory = (
            f"{asked[demands.MEMORY]} MiB"
            if asked[demands.MEMORY]
            else f"{asked[demands.MEMORY_SHARE] or 100}% of the VRAM"
        )
        message = (
            f"a container needs {output.count(count, 'device')} with {memory} and {percent}% of "
            f"the CUs; the most that any has left is {mib} MiB and {cus} CUs"
        )
        return Reason("no-room", message, f"wait, or lower {demands.MEMORY} or {demands.CORES}")
    return None
