"""The fleet's status and health, from one list of its nodes."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict

from amdcore import summary
from amdcore.errors import BadInput, Failure
from amdcore.kube import Json
from amdgpu_partitioner.status import FAILURE
from amdgpuctl import output
from amdgpuctl.fleet import cluster
from amdgpuctl.fleet.nodes import Node

_HEADINGS = (
    "NODE",
    "GPUS",
    "MODEL",
    "MODE",
    "FREE",
    "USED",
    "HEALTH",
    "PROFILE",
    "STATE",
    "DRIVER",
)
_NOTES = 10


def gpu_nodes(chosen: Namespace) -> list[Node]:
    with output.working("Listing the nodes"):
        listed = cluster.nodes(cluster.connect(chosen), chosen.selector)
    if found := [node for node in listed if node.has_gpus]:
        return found
    if not listed and chosen.selector:
        raise Failure(f"no node has the labels {chosen.selector}")
    raise Failure(
        f"no AMD GPU is known on {output.count(len(listed), 'node')}; if there are some, "
        "`doctor --node NAME` finds the cause"
    )


def describe(node: Node) -> Json:
    stated, stale, answer = node.summary, node.stale, node.partition

    def total(name: str) -> int | None:
        counts = [getattr(resource, name) for resource in stated.resources] if stated else [None]
        return None if stale or None in counts else sum(filter(None, counts))

    return {
        "name": node.name,
        "stale": stale,
        "driver_version": stated and stated.driver,
        "gpus": stated and [asdict(gpu) for gpu in stated.gpus],
        "resources": stated and [asdict(resource) for resource in stated.resources],
        "allocatable": {name: node.allocatable.get(name, 0) for name in node.gpu_resources},
        "free": total("free"),
        "used": total("used"),
        "profile": node.profile or (answer.profile if answer else None),
        "profile_state": answer.state if answer else "requested" if node.profile else None,
        "profile_message": answer.message if answer else None,
        "problems": list(stated.problems) if stated else [],
    }


def _troubles(node: Json) -> list[str]:
    unfit = [gpu for gpu in node["gpus"] or () if gpu["health"] in summary.WITHDRAWN]
    failed = node["profile_state"] == FAILURE
    return [
        *filter(None, [node["stale"]]),
        *(f"{gpu['bdf']} is {gpu['health']}" + _reason(gpu) for gpu in unfit),
        *node["problems"],
        *[f"profile {node['profile']} failed: {node['profile_message']}"] * failed,
    ]


def _reason(gpu: Json) -> str:
    return f" ({gpu['reason']})" if gpu["reason"] not in (None, gpu["health"]) else ""


def tally(values: Iterable[str | None]) -> str | None:
    counts = Counter(filter(None, values))
    if len(counts) == 1:
        return next(iter(counts))
    return ", ".join(f"{n} {value}" for value, n in counts.most_common()) or None


def _health(node: Json) -> object:
    states = Counter(
        "held" if g["held"] and g["health"] not in summary.WITHDRAWN else g["health"]
        for g in node["gpus"] or ()
    )
    if node["stale"] or not states:
        return None
    for state in (summary.MISSING, summary.UNHEALTHY, summary.CORDONED, "held", summary.WARNING):
        if states[state]:
            return output.styled(f"{states[state]} {state}", output.STYLES[state])
    return None if states[None] else output.state(summary.HEALTHY)


def _row(node: Json) -> tuple[object, ...]:
    gpus = node["gpus"]
    names = (
        (gpu["name"] or "").removeprefix("AMD ").removeprefix("Instinct ") for gpu in gpus or ()
    )
    modes = {gpu["mode"] for gpu in gpus or ()}
    return (
        node["name"],
        None if gpus is None else len(gpus),
        tally(names),
        "mixed" if len(modes - {None, ""}) > 1 else tally(modes) or ("-" if "" in modes else None),
        node["free"],
        node["used"],
        _health(node),
        node["profile"] or "-",
        output.state(node["profile_state"] or "-"),
        node["driver_version"],
    )


def status(chosen: Namespace) -> int:
    if chosen.devices:
        raise BadInput("--devices shows one node: name it with --node")
    nodes = [describe(node) for node in gpu_nodes(chosen)]
    troubles = [f"{node['name']}: {text}" for node in nodes for text in _troubles(node)]
    if chosen.output == "json":
        output.as_json({"nodes": nodes})
        return int(bool(troubles))
    output.table(_HEADINGS, map(_row, nodes), ("STATE", "MODEL", "PROFILE", "DRIVER"))
    output.line()
    output.line(_totals(nodes))
    for text in troubles[:_NOTES]:
        output.line(text, "yellow")
    if len(troubles) > _NOTES:
        output.line(f"{len(troubles) - _NOTES} more problems; `doctor` lists them.", "yellow")
    if silent := [node["name"] for node in nodes if node["gpus"] is None]:
        output.line(f"No summary from {output.some(silent)}: amdgpu-plugin writes it.", "dim")
    return int(bool(troubles))


def _totals(nodes: list[Json]) -> str:
    free: Counter[str] = Counter()
    total: Counter[str] = Counter()
    for node in nodes:
        for resource in node["resources"] if node["free"] is not None else ():
            free[resource["name"]] += resource["free"]
            total[resource["name"]] += resource["total"]
    known = [node["gpus"] for node in nodes if node["gpus"] is not None]
    counts = [output.count(len(nodes), "node")]
    if known:
        counts.append(
            "at least " * (len(known) < len(nodes)) + output.count(sum(map(len, known)), "GPU")
        )
    shares = ", ".join(f"{free[name]} of {total[name]} {name}" for name in sorted(total))
    return ", ".join(counts) + (f". Free: {shares}." if shares else ".")


def health(chosen: Namespace) -> int:
    nodes = [describe(node) for node in gpu_nodes(chosen)]
    gpus = [
        {"node": node["name"]} | gpu | ({"health": None, "reason": None} if node["stale"] else {})
        for node in nodes
        for gpu in node["gpus"] or ()
    ]
    unknown = [node["name"] for node in nodes if node["gpus"] is None]
    if chosen.output == "json":
        output.as_json({"gpus": gpus, "nodes_without_summary": unknown})
    else:
        if listed := [gpu for gpu in gpus if gpu["health"] not in (summary.HEALTHY, None)]:
            rows = ((g["node"], g["bdf"], output.state(g["health"]), g["reason"]) for g in listed)
            output.table(("NODE", "BDF", "STATE", "REASONS"), rows)
            output.line("`health --node NAME` has the details and the next step.", "dim")
        well = sum(gpu["health"] == summary.HEALTHY for gpu in gpus)
        output.line(f"Healthy: {well} of {output.count(len(gpus), 'GPU')}.")
        if unjudged := sorted({*unknown, *(g["node"] for g in gpus if g["health"] is None)}):
            output.line(f"Not known: {output.some(unjudged)}.", "yellow")
    return int(any(gpu["health"] in summary.WITHDRAWN for gpu in gpus))
