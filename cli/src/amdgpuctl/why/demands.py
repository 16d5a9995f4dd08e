"""What a pod asks of a node, counted and matched as the scheduler does."""

from collections import Counter
from collections.abc import Mapping

from amdcore.kube import Json
from amdgpuctl.fleet.nodes import Node, quantity

MEMORY, CORES = "amd.com/gpumem", "amd.com/gpucores"
MEMORY_SHARE = f"{MEMORY}-percentage"
HAMI_ONLY = (MEMORY, CORES, MEMORY_SHARE)


def of_container(container: Json) -> Counter[str]:
    """Its extended resources."""
    resources = container.get("resources") or {}
    stated = {**(resources.get("limits") or {}), **(resources.get("requests") or {})}
    return +Counter({name: quantity(text) for name, text in stated.items() if "/" in name})


def containers(pod: Json) -> list[Json]:
    return [*(pod["spec"].get("initContainers") or ()), *(pod["spec"].get("containers") or ())]


def of_pod(pod: Json) -> Counter[str]:
    """The peak: an init container runs beside the sidecars that started before it."""
    running: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in pod["spec"].get("initContainers") or ():
        peak |= running + of_container(container)
        if container.get("restartPolicy") == "Always":
            running += of_container(container)
    return peak | sum(map(of_container, pod["spec"].get("containers") or ()), running)


def selects(pod: Json, node: Node) -> bool:
    if not (pod["spec"].get("nodeSelector") or {}).items() <= node.labels.items():
        return False
    affinity = (pod["spec"].get("affinity") or {}).get("nodeAffinity") or {}
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution")
    return not required or any(_matches(term, node) for term in required["nodeSelectorTerms"])


def _matches(term: Json, node: Node) -> bool:
    results = [_holds(test, node.labels) for test in term.get("matchExpressions") or ()]
    results += [
        _holds(test, {"metadata.name": node.name}) for test in term.get("matchFields") or ()
    ]
    return bool(results) and all(results)


def _holds(test: Json, labels: Mapping[str, str]) -> bool:
    value, values, operator = labels.get(test["key"]), test.get("values") or [], test["operator"]
    if operator in ("Gt", "Lt"):
        try:
            excess = int(value or "") - int(values[0])
        except (ValueError, IndexError):
            return False
        return excess > 0 if operator == "Gt" else excess < 0
    found = value in values if operator in ("In", "NotIn") else value is not None
    return found == (operator in ("In", "Exists"))


def untolerated(pod: Json, node: Node) -> list[Json]:
    def tolerates(toleration: Json, taint: Json) -> bool:
        any_value = toleration.get("operator") == "Exists"
        return (
            toleration.get("effect") in (None, "", taint["effect"])
            and toleration.get("key") in (None, "", taint["key"])
            and (any_value or toleration.get("value", "") == taint.get("value", ""))
        )

    taints = list(node.spec.get("taints") or ())
    if node.spec.get("unschedulable"):
        taints.insert(0, {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"})
    return [
        taint
        for taint in taints
        if taint["effect"] != "PreferNoSchedule"
        and not any(tolerates(given, taint) for given in pod["spec"].get("tolerations") or ())
    ]
