"""What a profile would do to many nodes. Each node plans for itself, and changes nothing."""

from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor

from amdcore.errors import BadInput, Failure
from amdcore.kube import Json
from amdgpuctl import output
from amdgpuctl.fleet import cluster, overview, remote

_AT_ONCE = 16


def plan(chosen: Namespace) -> int:
    names = [node.name for node in overview.gpu_nodes(chosen)]
    api = cluster.connect(chosen)
    pods = remote.pods(api)

    def ask(name: str) -> tuple[Json, tuple[object, ...]]:
        def entry(found: Json) -> tuple[Json, tuple[object, ...]]:
            found = {"error": None} | found | {"node": name}
            return found, _row(found)

        try:
            where = remote.container(name, pods.get(name, []), "partition")
            words = ("partition", "plan", chosen.profile)
            return remote.Remote(api, name, where).query(words, entry, chosen.profiles)
        except BadInput:
            raise
        except Failure as failure:
            return entry({"error": str(failure).removeprefix(f"on {name}: ")})

    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        with output.working(f"Asking {output.count(len(names), 'node')}"):
            plans, rows = zip(*pool.map(ask, names), strict=True)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    if chosen.output == "json":
        output.as_json({"nodes": plans})
    else:
        output.table(("NODE", "CHANGES", "TO", "PODS", "NOTE"), rows)
    return int(any(found["error"] or found.get("refusal") for found in plans))


def _row(found: Json) -> tuple[object, ...]:
    if problem := found["error"] or found.get("refusal"):
        return found["node"], None, None, None, output.styled(problem, "red")
    changing = [gpu for gpu in found["gpus"] if gpu["action"] == "change"]
    pods = sorted({pod for gpu in found["gpus"] for pod in gpu["pods"]})
    notes = [f"{'evicts' if found['evicts'] else 'waits for'} {output.some(pods)}"] * bool(pods)
    notes += ["reloads the driver"] * bool(found["reload_for"])
    return (
        found["node"],
        f"{len(changing)} of {len(found['gpus'])}",
        overview.tally(gpu["wanted"] for gpu in changing) or "-",
        len(pods),
        "; ".join((*notes, *found["blockers"])) or "-",
    )
