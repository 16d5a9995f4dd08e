"""What health and metricssvc both know of AMD's Device Metrics Exporter.

That is its socket, its config.json, and how it numbers and names devices.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from amdcore import documents, logs, sockets, values
from amdcore.cell import Cell
from amdcore.documents import Document
from amdcore.driver import ras
from amdcore.errors import BadInput
from amdcore.model import Device, Gpu, Inventory
from amdcore.proto import verdicts_pb2
from amdcore.settings import Settings, setting

log = logs.get(__name__)
T = TypeVar("T")
# On each of our answers, so that health never takes its own verdict for the exporter's.
OWN_ANSWER = ("amdgpu-k8s-service", "metricssvc")
_ECC_FIELDS = {f"GPU_ECC_UNCORRECT_{block.upper()}": block for block in ras.BLOCKS}
_CONFIG_POLL = 3.0


@dataclass(frozen=True)
class ExporterSettings(Settings):
    exporter_config: Path = setting(
        Path("/etc/metrics/config.json"),
        values.path,
        "a config.json of AMD's exporter; it may be absent, and changes apply at once",
        flags=("amd-metrics-config",),
    )
    exporter_socket: Path = setting(
        Path("/var/lib/amd-metrics-exporter/amdgpu_device_metrics_exporter_grpc.socket"),
        values.path,
        "the host's path of the socket of AMD's exporter",
    )


@dataclass(frozen=True)
class Entry:
    """A whole GPU or a partition. `gpu` and `device` are None while it is missing."""

    id: str
    bdf: str
    partition: int
    unhealthy: bool
    gpu: Gpu | None = None
    device: Device | None = None

    @property
    def address(self) -> str:
        """The exporter puts a partition's number in place of the PCI function."""
        return f"{self.bdf[:-1]}{self.partition & 7}" if self.partition else self.bdf


def entries(inventory: Inventory, verdicts: verdicts_pb2.Verdicts) -> list[Entry]:
    """Numbered by address and partition. A missing GPU keeps its numbers, so none slides."""
    judged = {verdict.bdf: verdict for verdict in verdicts.gpus}
    found: list[Entry] = []
    for bdf in sorted(judged.keys() | {gpu.bdf for gpu in inventory.gpus}):
        gpu, verdict = inventory.gpu(bdf), judged.get(bdf, verdicts_pb2.Verdict())
        if gpu and gpu.devices:
            for part in gpu.devices:
                number = str(len(found))
                found.append(Entry(number, bdf, part.partition, verdict.unhealthy, gpu, part))
        else:
            for partition in range(min(verdict.devices, 8)):
                found.append(Entry(str(len(found)), bdf, partition, verdict.unhealthy))
    return found


def ecc_block(field: str) -> str | None:
    """The RAS block of a name such as GPU_ECC_UNCORRECT_UMC."""
    return _ECC_FIELDS.get(field.upper())


def lookup(config: Document, key: str, parse: Callable[[Document], T], default: T) -> T:
    """The value at a dotted key, matched in any case as the exporter does. Raises BadInput."""
    value = config
    walked: list[str] = []
    for part in key.split("."):
        section = documents.mapping(value, ".".join(walked) or "the top level")
        value = {name.lower(): item for name, item in section.items()}.get(part.lower())
        walked.append(part)
    try:
        return default if value is None else parse(value)
    except ValueError as error:
        raise BadInput(f"{key}: {error}") from None


class ConfigFile(Generic[T]):
    """Follows config.json. A faulty edit is reported and the last good one stays in force."""

    def __init__(self, path: Path, parse: Callable[[Document], T]) -> None:
        self._path, self._parse = path, parse
        self._seen: object = None
        self.config = Cell(parse(None))
        self.problem: Cell[str | None] = Cell(None)
        self._reload()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_CONFIG_POLL)
            self._reload()

    def _reload(self) -> None:
        if (seen := sockets.identity(self._path)) == self._seen:
            return
        self._seen, source = seen, ""
        try:
            document = documents.load(self._path) if seen else None
            source = f"{self._path}: "
            if seen and document is None:  # perhaps caught half written
                raise BadInput("it is empty; for the defaults, write {}")
            self.config.set(self._parse(document))
        except BadInput as error:
            self.problem.set(f"{source}{error}; the file is ignored until that is mended")
            log.error(str(self.problem.value))
        else:
            self.problem.set(None)
            log.info("read the exporter's configuration", path=self._path)
