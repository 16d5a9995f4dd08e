"""Fetches what an explanation needs, and shows it."""

import time
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict

from amdcore import documents
from amdcore.errors import BadInput
from amdcore.kube import Api, ApiError, Json
from amdgpuctl import output
from amdgpuctl.fleet import cluster, hami
from amdgpuctl.why import Reason, demands, explanation

_PER_CODE = 3


def run(chosen: Namespace) -> int:
    if not (name := chosen.pod.rpartition("/")[2]):
        raise BadInput("name a pod")
    api, namespace = cluster.connect(chosen), chosen.namespace or cluster.namespace(chosen)
    with output.working("Asking the API server"):
        pod = cluster.find(api, "pods", name, namespace)
        reasons = _of_pod(api, pod) if pod else _of_absent(api, name, namespace)
    stated = {
        "pod": f"{namespace}/{name}",
        "phase": pod and (pod.get("status") or {}).get("phase", "Pending"),
        "node": pod and pod["spec"].get("nodeName"),
        "requests": pod and dict(demands.of_pod(pod)),
        "scheduler": pod and explanation.scheduler_message(pod),
        "reasons": [asdict(reason) for reason in reasons],
    }
    if chosen.output == "json":
        output.as_json(stated)
    else:
        _show(stated, reasons)
    return int(any(not reason.warning for reason in reasons))


def _of_pod(api: Api, pod: Json) -> list[Reason]:
    if pod["spec"].get("nodeName"):
        found = list(explanation.of_bound(pod))
    elif demands.of_pod(pod):
        found = explanation.of_unscheduled(pod, _fleet(api))
    else:
        found = [
            Reason(
                "no-request",
                "it asks for no GPU, so none is the cause",
                "see `kubectl describe pod`",
            )
        ]
    return [*found, *explanation.of_spec(pod)]


def _fleet(api: Api) -> explanation.Fleet:
    nodes = cluster.nodes(api)
    live = _allowed(api, cluster.path("pods"), "status.phase!=Succeeded,status.phase!=Failed")
    if live is None:
        return explanation.Fleet(nodes, None)
    tenants: dict[str, list[Json]] = {}
    for pod in live:
        tenants.setdefault(pod["spec"].get("nodeName", ""), []).append(pod)
    by_name = {(pod["metadata"]["namespace"], pod["metadata"]["name"]): pod for pod in live}
    locks = {
        node.name: stuck
        for node in nodes
        if (
            stuck := hami.stuck_lock(
                node, by_name.get(hami.lock_owner(node) or ("", "")), time.time()
            )
        )
    }
    return explanation.Fleet(nodes, tenants, locks)


def _allowed(api: Api, path: str, fields: str = "") -> list[Json] | None:
    """None where the user may not list them: a pod's author seldom sees other namespaces."""
    try:
        return api.items(path, {"fieldSelector": fields} if fields else None)
    except ApiError as error:
        if error.status == 403:
            return None
        raise


def _of_absent(api: Api, name: str, namespace: str) -> list[Reason]:
    events = _allowed(api, cluster.path("events", "", namespace), "reason=FailedCreate")
    quotas = _allowed(api, cluster.path("resourcequotas", "", namespace))
    if found := explanation.of_absent(name, events or (), quotas or ()):
        return found
    pods = _allowed(api, cluster.path("pods", "", namespace)) or ()
    unknown = documents.unknown("pod", name, (pod["metadata"]["name"] for pod in pods))
    raise BadInput(f"in the namespace {namespace} (-n names another): {unknown}")


def _show(stated: Json, reasons: Sequence[Reason]) -> None:
    if stated["phase"]:
        asked = ", ".join(f"{n} {name}" for name, n in stated["requests"].items()) or "no GPU"
        where = f" on {stated['node']}" * bool(stated["node"])
        output.line(f"{stated['pod']} is {stated['phase']}{where}. It asks for {asked}.", "bold")
    else:
        output.line(f"There is no pod {stated['pod']}.", "bold")
    for code in dict.fromkeys(reason.code for reason in reasons):
        same = [reason for reason in reasons if reason.code == code]
        for number, reason in enumerate(same[:_PER_CODE], 1):
            where = output.some(reason.nodes) or ("Warning" if reason.warning else "Cause")
            output.line(
                f"{where}: {reason.message.rstrip('.')}.", "yellow" if reason.warning else "red"
            )
            if number == len(same[:_PER_CODE]) or same[number].remedy != reason.remedy:
                named = reason.remedy.replace("--node NAME", f"--node {(*reason.nodes, 'NAME')[0]}")
                output.line(f"Next: {named}.", indent=2)
        if rest := [node for reason in same[_PER_CODE:] for node in reason.nodes]:
            output.line(f"Likewise {output.some(rest)}; -o json has them all.", indent=2)
    if stated["scheduler"]:
        output.line(f"The scheduler says: {stated['scheduler']}", "dim")
