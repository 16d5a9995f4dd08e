"""The plugin's settings, which include the flags of AMD's device plugin and node labeller."""

from dataclasses import dataclass
from pathlib import Path

from amdcore import values
from amdcore.settings import Settings, setting
from amdgpu_plugin import exclusion


def _label(name: str) -> bool:
    return setting(True, values.boolean, f"write the {name} labels")


@dataclass(frozen=True)
class PluginSettings(Settings):
    resource_naming_strategy: str = setting(
        "single",
        values.one_of("single", "mixed"),
        "single: every device is amd.com/gpu; mixed: one resource per mode, as amd.com/cpx_nps4",
    )
    allocation_policy: str = setting(
        "besteffort",
        values.one_of("besteffort", "binpack", "spread"),
        "besteffort, binpack or spread",
        flags=("policy", "allocator_policy"),
    )
    exclude: tuple[str, ...] = setting(
        (), exclusion.parse, "GPUs to leave out: BDFs, UUIDs, PCI ids, gfx targets or `integrated`"
    )
    cdi: bool = setting(False, values.boolean, "also hand devices over through CDI")
    cdi_dir: Path = setting(Path("/var/run/cdi"), values.path, "the host's directory of CDI specs")
    device_plugin_dir: Path = setting(
        Path("/var/lib/kubelet/device-plugins"),
        values.path,
        "the host's directory of plugin sockets",
    )
    pod_resources_dir: Path = setting(
        Path("/var/lib/kubelet/pod-resources"),
        values.path,
        "the host's directory of the PodResources socket",
    )
    grant_grace: float = setting(
        15.0, values.seconds, "seconds that a grant lasts when the kubelet never reports its pod"
    )
    pulse: float = setting(0.0, values.seconds, "accepted and unused: health changes are pushed")

    labels: bool = setting(True, values.boolean, "label the node, when there is an API server")
    vram: bool = _label("vram")
    simd_count: bool = _label("simd-count")
    cu_count: bool = _label("cu-count")
    device_id: bool = _label("device-id")
    product_name: bool = _label("product-name")
    family: bool = _label("family")
    firmware: bool = _label("firmware")
    driver_version: bool = _label("driver-version")
    driver_src_version: bool = _label("driver-src-version")
    compute_memory_partition: bool = _label("compute-memory-partition")
    compute_partitioning_supported: bool = _label("compute-partitioning-supported")
    memory_partitioning_supported: bool = _label("memory-partitioning-supported")
