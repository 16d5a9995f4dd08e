"""What one node's partitioner is made of. Nothing is global, so a process can hold many."""

from collections.abc import Callable, Mapping, Sequence

from amdcore import streams
from amdcore.driver.follow import InventoryFollower
from amdcore.host import Host
from amdcore.kube_node import KubeNode
from amdcore.proto.holds_pb2 import Layout
from amdgpu_partitioner import occupancy
from amdgpu_partitioner.hardware import Hardware
from amdgpu_partitioner.journal import Journal
from amdgpu_partitioner.leases import Leases
from amdgpu_partitioner.planning import Plan
from amdgpu_partitioner.settings import PartitionerSettings
from amdgpu_partitioner.units import Units
from amdgpu_partitioner.validation import Validator

_BROKEN = "it did not come back from a change of mode; reload amdgpu or reboot"


class Parts:
    def __init__(
        self, settings: PartitionerSettings, node: KubeNode | None, clock: Callable[[], float]
    ) -> None:
        self.settings, self.node, self.clock = settings, node, clock
        self.host = Host(settings.host_root)
        self.follower = InventoryFollower(self.host)
        self.grants = streams.grants(self.host)
        self.journal = Journal(self.host)
        self.leases = Leases(self.host, settings)
        self.validator = Validator(self.host)
        self.hardware = Hardware(self.host, settings, self.follower)
        self.units = Units(self.host, settings.partition_dbus_socket, self.journal)

    def plugin(self) -> occupancy.PluginView:
        state = self.grants.state.value if self.grants.live.value else None
        gone = self.settings.partition_without_plugin
        return occupancy.PluginView(state, not gone and occupancy.plugin_has_run(self.host))

    def obstacle(self, bdf: str) -> str:
        """As of this instant, so it also serves as the last check before a write."""
        return self.plugin().obstacle(bdf, self.leases.ids.get(bdf))

    async def hold(self, reasons: Mapping[str, str], plan: Plan | None) -> None:
        """Holds these GPUs and the broken ones. The plan is what to return to after a reboot."""
        layout: Sequence[Layout] = [
            Layout(bdf=target.gpu.bdf, compute_mode=target.compute, memory_mode=target.memory)
            for target in (plan.managed if plan else ())
        ]
        broken = dict.fromkeys(self.journal.record.broken, _BROKEN)
        await self.leases.keep({**reasons, **broken}, layout)
