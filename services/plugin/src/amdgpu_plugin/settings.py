"""The plugin's settings, which include the flags of AMD's plugin and labeller, and of HAMi's."""

from dataclasses import dataclass
from pathlib import Path

from amdcore import values
from amdcore.documents import Document
from amdcore.errors import BadInput
from amdcore.settings import Settings, setting
from amdgpu_plugin import exclusion
from amdgpu_plugin.sharing import Rule, resource_name
from amdgpu_plugin.sharing import parse as parse_rules

HAMI_STATE = "hami.json"  # in the state directory, while HAMi has this node registered
_MAX_SPLIT, _MAX_SCALING = 256, 100


def _label(name: str) -> bool:
    # Not AMDGPU_DRIVER_VERSION and the like, which images set for other purposes.
    variable = f"AMDGPU_LABEL_{name.upper().replace('-', '_')}"
    return setting(True, values.boolean, f"write the {name} labels", env=(variable,))


def _split_count(value: Document) -> int:
    if (count := values.count(value)) > _MAX_SPLIT:
        raise ValueError(f"expected at most {_MAX_SPLIT}, not {count}")
    return count


def _scaling(value: Document) -> float:
    """0 or less means 1, as it does to HAMi's plugin."""
    written = values.text(value)
    factor = values.number(written.removeprefix("-"))
    if factor > _MAX_SCALING:
        raise ValueError(f"expected a factor of at most {_MAX_SCALING}, not {written}")
    return 1.0 if written.startswith("-") else factor or 1.0


def _unused(*env: str) -> str:
    return setting("", values.text, "accepted from HAMi's plugin, and unused", env=env)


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

    slices: int = setting(0, values.count, "offer each device as this many equal slices")
    slice_resource: str = setting(
        "", resource_name, "the slices' resource name (default: amd.com/gpu-slice)"
    )
    time_share: bool = setting(False, values.boolean, "slices share all CUs and get no mask")
    sharing: tuple[Rule, ...] = setting(
        (),
        parse_rules,
        "rules with gpus, slices, resource and time-share; the first that matches a GPU applies",
    )
    dmem: bool = setting(
        True, values.boolean, "cap slices' VRAM where the kernel can", flags=("dmem_backend",)
    )
    strict: bool = setting(
        False,
        values.boolean,
        "delete a pod that escapes its slice, unless dmem caps it",
        flags=("musl_fail_closed",),
    )
    watchdog_grace: float = setting(
        10.0, values.seconds, "seconds that an escape from a slice lasts before it is reported"
    )
    watchdog_margin: int = setting(
        1024, values.count, "MiB above a slice's limit, for VRAM that the hook does not count"
    )
    hip_log_level: int = setting(0, values.count, "LIBHIP_LOG_LEVEL of sliced containers; 0: unset")

    mode: str = setting(
        "",
        values.one_of("stock", "hami"),
        "the scheduler to serve: stock or hami (default: hami if --operating-mode is set)",
    )
    operating_mode: str = setting(
        "", values.text, "HAMi's operating mode: cu or partition", env=("OPERATING_MODE",)
    )
    split_count: int = setting(
        0, _split_count, "HAMi: containers per device; 0 means 10, or 2 from gfx12 on"
    )
    device_memory_scaling: float = setting(
        1.0, _scaling, "HAMi: register this multiple of the VRAM"
    )
    report_node_capacity: bool = setting(
        False, values.boolean, "HAMi: put amd.com/gpumem and amd.com/gpucores in the node's status"
    )
    allocate_timeout: float = setting(
        10.0, values.seconds, "HAMi: seconds that Allocate waits for the API server"
    )
    exclude_gpus: tuple[str, ...] = setting(
        (), exclusion.parse_with_cards, "HAMi's spelling of --exclude, which also takes card<N>"
    )
    cdi_spec_dir: str = setting("", values.text, "HAMi's spelling of --cdi with --cdi-dir")
    ctr_path: str = _unused()
    containerd_socket: str = _unused()
    host_hook_path: str = _unused("HOST_HOOK_PATH")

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

    def __post_init__(self) -> None:
        if self.hami and (self.slices or self.sharing):
            raise BadInput(
                "--slices and --sharing are for the stock scheduler, but --mode or OPERATING_MODE "
                "chooses HAMi's"
            )
        if not self.slices and (self.slice_resource or self.time_share):
            raise BadInput("--slice-resource and --time-share need --slices")

    @property
    def hami(self) -> bool:
        return self.mode == "hami" or (not self.mode and bool(self.operating_mode))

    @property
    def rules(self) -> tuple[Rule, ...]:
        return (*self.sharing, Rule((), self.slices, self.slice_resource, self.time_share))

    @property
    def shared(self) -> bool:
        return self.hami or any(rule.slices for rule in self.rules)
