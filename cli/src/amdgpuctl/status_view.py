"""One node's GPUs: what they are, and what the plugin has done with them."""

from dataclasses import asdict
from typing import Any

from amdcore.model import Gpu
from amdgpuctl import output
from amdgpuctl.local import Snapshot

Json = dict[str, Any]


def describe(snapshot: Snapshot) -> Json:
    inventory = snapshot.inventory
    return {
        "driver_version": inventory.driver_version,
        "plugin_running": snapshot.plugin is not None,
        "gpus": [asdict(gpu) | {"name": gpu.name} | _use(snapshot, gpu) for gpu in inventory.gpus],
        "problems": [asdict(problem) for problem in inventory.problems],
    }


def _use(snapshot: Snapshot, gpu: Gpu) -> Json:
    plugin = snapshot.plugin
    if plugin is None:
        return dict.fromkeys(("resources", "free", "used", "pods", "withdrawn"))
    offers = [
        (r.name, offer) for r in plugin.resources for offer in r.offers if offer.bdf == gpu.bdf
    ]
    grants = [g for g in plugin.grants.grants if any(share.bdf == gpu.bdf for share in g.shares)]
    held = {(grant.resource, id) for grant in grants for id in grant.ids}
    free = sum(not offer.withdrawn and (name, offer.id) not in held for name, offer in offers)
    return {
        "resources": sorted({name for name, _ in offers}),
        "free": free if plugin.complete else None,
        "used": sum((name, o.id) in held for name, o in offers) if plugin.complete else None,
        "pods": sorted({f"{grant.namespace}/{grant.pod}" for grant in grants if grant.pod}),
        "withdrawn": sorted({offer.withdrawn for _, offer in offers if offer.withdrawn}),
    }


def has_problem(status: Json) -> bool:
    return bool(status["problems"]) or any(gpu["withdrawn"] for gpu in status["gpus"])


def show(status: Json, *, devices: bool = False) -> None:
    gpus = status["gpus"]
    if devices and gpus:
        headings: tuple[str, ...] = (
            "ID",
            "GPU",
            "PARTITION",
            "RENDER NODE",
            "CUS",
            "XCCS",
            "VRAM",
            "ROCR UUID",
        )
        output.table(headings, (_device_row(device) for gpu in gpus for device in gpu["devices"]))
    elif gpus:
        headings = (
            "GPU",
            "BDF",
            "NAME",
            "TARGET",
            "MODE",
            "DEVICES",
            "VRAM",
            "NUMA",
            "FREE",
            "USED",
        )
        output.table(headings, (_row(index, gpu) for index, gpu in enumerate(gpus)))
    for gpu in gpus:
        for reason in gpu["withdrawn"] or ():
            output.line(f"{gpu['bdf']} is {reason}", "yellow")
    for problem in status["problems"]:
        output.line(f"Problem: {problem['message']}. Next: {problem['remedy']}.", "yellow")
    if gpus and not status["plugin_running"]:
        output.line("amdgpu-plugin does not answer, so what is free is not known.", "dim")


def _row(index: int, gpu: Json) -> tuple[object, ...]:
    parts = gpu["devices"]
    sizes = [device["vram_bytes"] for device in parts]
    modes = "/".join(filter(None, (gpu["compute_mode"], gpu["memory_mode"])))
    return (
        index,
        gpu["bdf"],
        gpu["name"] + " (integrated)" * gpu["integrated"],
        gpu["gfx_target"],
        modes or (None if gpu["mode_unreadable"] else "-"),
        f"{len(parts)} x {parts[0]['cus']} CUs" if parts else 0,
        output.gib(sum(sizes) if sizes and None not in sizes else None),
        gpu["numa_node"],
        gpu["free"],
        gpu["used"],
    )


def _device_row(device: Json) -> tuple[object, ...]:
    identity = (
        device["id"],
        device["bdf"],
        device["partition"],
        f"renderD{device['render_minor']}",
    )
    return (
        *identity,
        device["cus"],
        device["xccs"],
        output.gib(device["vram_bytes"]),
        device["rocr_uuid"],
    )
