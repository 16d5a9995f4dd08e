"""Turns a short YAML description of a node into a machine."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from amdcore import documents, values
from amdcore.documents import Document
from amdcore.errors import BadInput
from amdsim.machine import NEW_KERNEL, OLD_KERNEL, Display, Machine, SimGpu, Slot, digest
from amdsim.models import MODELS

T = TypeVar("T")
_NODE_KEYS = "about kernel platform-prefix drm-minors peer-to-peer cgroup-driver displays gpus"
_GPU_KEYS = "model at socket hive compute memory serials pci-id suspended files"
_DISPLAYS = {"bmc": (0x1A03, "ast"), "other": (0x10DE, "nouveau")}
_BDF = re.compile(r"(?:([0-9a-f]{4}):)?([0-9a-f]{2})(:[01][0-9a-f]\.[0-7])?")


def built_in() -> dict[str, Path]:
    package = Path(__file__).resolve().parent
    # A wheel carries testdata/nodes inside the package.
    directory = (
        package / "nodes" if (package / "nodes").is_dir() else package.parents[3] / "testdata/nodes"
    )
    return {path.stem: path for path in sorted(directory.glob("*.yaml"))}


class _Section:
    def __init__(self, document: Document, where: str, keys: str) -> None:
        self.where = where
        self._entries = documents.mapping(document, where, keys.split())

    def each(self, key: str, parse: Callable[[Document], list[T]]) -> list[T]:
        empty: list[T] = []
        return self.get(key, parse, empty)

    def get(self, key: str, parse: Callable[[Document], T], default: T) -> T:
        value = self._entries.get(key)
        try:
            return default if value is None else parse(value)
        except ValueError as error:
            raise BadInput(f"{self.where}: {key}: {error}") from None


def parse(document: Document, source: str) -> Machine:
    if document is None:
        raise BadInput(f"{source}: the description is empty; a node with no GPU has `gpus: []`")
    node = _Section(document, source, _NODE_KEYS)
    machine = Machine(
        about=node.get("about", values.text, ""),
        kernel=node.get("kernel", values.one_of(OLD_KERNEL, NEW_KERNEL), NEW_KERNEL),
        platform_prefix=node.get(
            "platform-prefix", values.one_of("amdgpu_xcp_", "amdgpu_xcp."), "amdgpu_xcp_"
        ),
        drm_minors=node.get("drm-minors", values.count, Machine.drm_minors),
        peer_to_peer=node.get("peer-to-peer", values.boolean, True),
        cgroup_driver=node.get("cgroup-driver", values.one_of("systemd", "cgroupfs"), "systemd"),
    )
    for card, kind in enumerate(node.each("displays", _displays)):
        slot = Slot(card, None if kind == "bmc" else 128 + card)
        machine.displays.append(Display(f"0000:01:{card:02x}.0", *_DISPLAYS[kind], slot))
    for index, entry in enumerate(node.each("gpus", _list)):
        machine.gpus += _gpus(_Section(entry, f"{source}: gpus[{index}]", _GPU_KEYS))
    addresses = [device.bdf for device in machine.gpus] + [d.bdf for d in machine.displays]
    if twice := {bdf for bdf in addresses if addresses.count(bdf) > 1}:
        raise BadInput(f"{source}: two devices are at {min(twice)}")
    machine.sockets = 1 + max((gpu.socket for gpu in machine.gpus), default=0)
    for gpu in machine.gpus:
        machine.bind(gpu)
    return machine


def _gpus(entry: _Section) -> list[SimGpu]:
    name, addresses = (
        entry.get("model", values.one_of(*MODELS), None),
        entry.each("at", _addresses),
    )
    if name is None or not addresses:
        raise BadInput(f"{entry.where}: needs `model` and `at`")
    model = replace(MODELS[name], pci_id=entry.get("pci-id", _hex, MODELS[name].pci_id) & 0xFFFF)
    compute = entry.get("compute", values.text, "SPX" if model.modes else "").upper() or None
    memory = entry.get("memory", values.text, "NPS1" if model.modes else "").upper() or None
    if (compute or memory) and memory not in model.modes.get(compute or "", ()):
        raise BadInput(f"{entry.where}: {name} does not support {compute}/{memory}")
    anonymous = model.virtual or bool(model.carve_out)
    made_up = [0 if anonymous else digest(name, bdf) for bdf in addresses]
    serials = entry.get("serials", lambda value: list(map(_hex, values.words(value))), made_up)
    if len(serials) != len(addresses):
        raise BadInput(f"{entry.where}: {len(serials)} serials for {len(addresses)} GPUs")
    hive = entry.get("hive", values.text, "")
    return [
        SimGpu(
            model,
            bdf,
            serial,
            socket=int(entry.get("socket", values.one_of(*"01234567"), "0")),
            hive=digest(hive) if hive else 0,
            compute=compute,
            memory=memory,
            suspended=entry.get("suspended", values.boolean, False),
            files={**entry.get("files", _files, {})},
        )
        for bdf, serial in zip(addresses, serials, strict=True)
    ]


def _list(value: Document) -> list[Document]:
    if not isinstance(value, list):
        raise ValueError("expected a list")
    return value


def _displays(value: Document) -> list[str]:
    return [values.one_of(*_DISPLAYS)(word) for word in values.words(value)]


def _hex(value: Document) -> int:
    if not re.fullmatch(r"(0x)?[0-9a-fA-F]{1,16}", digits := values.text(value)):
        raise ValueError(f"expected up to 16 hex digits, not {digits!r}")
    return int(digits, 16)


def _addresses(value: Document) -> list[str]:
    found = []
    for word in values.words(value):
        if not (match := _BDF.fullmatch(word.lower())):
            raise ValueError(
                f"expected a bus such as 05 or a BDF such as 0000:05:00.0, not {word!r}"
            )
        found.append(f"{match[1] or '0000'}:{match[2]}{match[3] or ':00.0'}")
    return found


def _files(value: Document) -> dict[str, str | None]:
    entries = documents.mapping(value, "files")
    for name in entries:
        if not re.fullmatch(r"\w[\w.]*(/\w[\w.]*)*", name) or name.split("/")[0] in (
            "driver",
            "drm",
        ):
            raise ValueError(f"{name!r} is not a file of the GPU's own directory")
    return {
        name: None if text is None else f"{values.text(text)}\n" for name, text in entries.items()
    }
