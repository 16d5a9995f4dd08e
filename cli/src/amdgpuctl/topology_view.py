"""How a node's GPUs are linked."""

from dataclasses import asdict
from typing import Any

from amdcore.model import PCIE, XGMI, Inventory
from amdgpuctl import output

_KINDS = {XGMI: "XGMI", PCIE: "PCIe"}


def describe(inventory: Inventory) -> dict[str, Any]:
    return {
        "gpus": [
            {
                "bdf": gpu.bdf,
                "numa_node": gpu.numa_node,
                "hive": gpu.hive,
                "devices": [d.id for d in gpu.devices],
            }
            for gpu in inventory.gpus
        ],
        "links": [asdict(link) for link in inventory.links],
        "problems": [asdict(problem) for problem in inventory.problems],
    }


def show(topology: dict[str, Any]) -> None:
    gpus = topology["gpus"]
    kinds = {frozenset((link["a"], link["b"])): link["kind"] for link in topology["links"]}

    def cell(a: str, b: str) -> str:
        kind = kinds.get(frozenset((a, b)))
        return "." if a == b else _KINDS.get(kind, kind) if kind else "none"

    hives = list(dict.fromkeys(gpu["hive"] for gpu in gpus if gpu["hive"]))
    rows = [
        (
            index,
            gpu["bdf"],
            gpu["numa_node"],
            hives.index(gpu["hive"]) if gpu["hive"] else "-",
            *(cell(gpu["bdf"], other["bdf"]) for other in gpus),
        )
        for index, gpu in enumerate(gpus)
    ]
    if rows:
        output.table(("GPU", "BDF", "NUMA", "HIVE", *map(str, range(len(gpus)))), rows)
    for problem in topology["problems"]:
        output.line(f"Problem: {problem['message']}. Next: {problem['remedy']}.", "yellow")
