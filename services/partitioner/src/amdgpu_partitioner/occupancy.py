"""Who is on a GPU, by the plugin's account and by the driver's. Unknown counts as occupied."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from amdcore import streams
from amdcore.driver.processes import Process
from amdcore.host import Host
from amdcore.model import Gpu
from amdcore.proto.grants_pb2 import Grant, WatchGrantsResponse
from amdgpu_partitioner.planning import Plan

SILENT = (
    "amdgpu-plugin has run on this node but does not answer "
    "(if it is gone for good, set --partition-without-plugin)"
)
ANY_PROCESS = "this older driver lets any KFD process block every GPU"
_CU_LABEL = "beta.amd.com/gpu.cu-count."
_NAMED = 8


def plugin_has_run(host: Host) -> bool:
    return streams.grants_file(host).exists() or (host.run_dir / "plugin.lock").exists()


def some(names: Iterable[str]) -> str:
    listed = list(dict.fromkeys(names))
    more = f" and {len(listed) - _NAMED} more" if len(listed) > _NAMED else ""
    return ", ".join(listed[:_NAMED]) + more


def pod_name(grant: Grant) -> str:
    return f"pod {grant.namespace}/{grant.pod}" if grant.pod else "a pod that is starting"


def holders(gpu: Gpu, processes: Iterable[Process]) -> tuple[int, ...]:
    """A process blocks a GPU that it may use, even if it has allocated nothing there."""
    ids = {device.kfd_gpu_id for device in gpu.devices}
    return tuple(process.pid for process in processes if ids & process.vram_bytes.keys())


@dataclass(frozen=True)
class PluginView:
    state: WatchGrantsResponse | None  # None while the plugin does not answer
    expected: bool  # whether there should be one

    @property
    def grants(self) -> Sequence[Grant]:
        return self.state.grants.grants if self.state else ()

    def users(self, bdf: str) -> list[Grant]:
        """With those whose GPU is not known."""
        return [g for g in self.grants if not g.shares or any(s.bdf in (bdf, "") for s in g.shares)]

    def obstacle(self, bdf: str, hold_id: str | None) -> str:
        """What to wait for before a write; empty when no pod has the GPU or can get it."""
        if hold_id is None:
            return "the hold to be renewed"
        if self.state is None:
            return f"the plugin: {SILENT}" if self.expected else ""
        if hold_id not in self.state.confirmed_holds:
            return "the plugin to confirm the hold"
        if not self.state.complete:
            return "the kubelet to say which pods hold GPUs"
        return some(map(pod_name, self.users(bdf)))

    def processes(self, pids: Iterable[int]) -> str:
        pods = {pid: f" ({pod_name(grant)})" for grant in self.grants for pid in grant.pids}
        return some(f"process {pid}{pods.get(pid, '')}" for pid in pids)

    def undelivered(self, plan: Plan, hold_ids: Collection[str]) -> str:
        """What to wait for before success. The plugin rescans before it lets go of a hold."""
        if self.state is None:
            return f"the plugin: {SILENT}" if self.expected else ""
        styles = {target.gpu.bdf: target.gpu.style for target in plan.managed}
        stale = any(
            offer.style != (styles[offer.bdf] or "") or offer.withdrawn.startswith("held")
            for resource in self.state.resources
            for offer in resource.offers
            if offer.bdf in styles
        )
        if stale or any(id not in hold_ids for id in self.state.confirmed_holds):
            return "the plugin to offer the new devices"
        unsent = [resource.name for resource in self.state.resources if not resource.delivered]
        return f"the kubelet to be sent {some(unsent)}" if unsent else ""

    def labels_lag(self, plan: Plan, labels: Mapping[str, str]) -> bool:
        """Judged by the count of devices of each size, which every change of mode alters."""
        shown = {k.removeprefix(_CU_LABEL): v for k, v in labels.items() if k.startswith(_CU_LABEL)}
        if self.state is None or not shown:
            return False
        offered = {offer.bdf for resource in self.state.resources for offer in resource.offers}
        sizes = Counter(d.cus for t in plan.targets if t.gpu.bdf in offered for d in t.gpu.devices)
        return shown != {str(cus): str(count) for cus, count in sizes.items()}
