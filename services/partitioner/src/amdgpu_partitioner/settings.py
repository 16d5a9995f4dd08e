"""The partitioner's settings, which include the variables of AMD's config manager and of HAMi."""

from dataclasses import dataclass
from pathlib import Path

from amdcore import values
from amdcore.documents import Document
from amdcore.settings import Settings, setting


def _period(value: Document) -> float:
    if (seconds := values.seconds(value)) < 0.1:
        raise ValueError("expected at least 0.1 seconds")
    return seconds


@dataclass(frozen=True)
class PartitionerSettings(Settings):
    profiles: Path | None = setting(
        None,
        values.path,
        "the profile file (default: /etc/config-manager/config.json, else the built-in profiles)",
    )
    partition_evict: bool = setting(
        False, values.boolean, "evict the pods on GPUs that change, instead of waiting for them"
    )
    partition_drain_all: bool = setting(
        False,
        values.boolean,
        "drain every GPU when an older driver lets any process block a change",
    )
    partition_without_plugin: bool = setting(
        False, values.boolean, "amdgpu-plugin no longer runs on this node, so do not wait for it"
    )
    partition_idle_wait: float = setting(
        60.0, values.seconds, "seconds to wait for a GPU's processes before trying anyway"
    )
    partition_retry_interval: float = setting(
        10.0, _period, "the longest pause, in seconds, between tries on a busy GPU"
    )
    partition_timeout: float = setting(
        1800.0, _period, "seconds after which a request that is still waiting fails"
    )
    partition_readback: float = setting(
        10.0, _period, "seconds that KFD may take to list the new partitions"
    )
    partition_reload_command: str = setting(
        "", values.text, "a shell command that reloads amdgpu (default: wait for the operator)"
    )
    partition_reload_timeout: float = setting(
        300.0, _period, "seconds that the reload command may take"
    )
    partition_boot_hold: float = setting(
        300.0, values.seconds, "seconds that a GPU in the wrong mode starts out held after a reboot"
    )
    partition_lease: float = setting(
        60.0, _period, "seconds that a hold outlives a partitioner that has died"
    )
    partition_dbus_socket: Path | None = setting(
        None,
        lambda value: values.path(value) if values.text(value) else None,
        "the system bus, for the profile file's units (default: the host's; none under a prefix)",
    )
    operating_mode: str = setting(
        "", values.text, "HAMi's mode; `partition` enables the next", env=("OPERATING_MODE",)
    )
    compute_partition: str = setting(
        "", values.text, "HAMi's compute mode for every GPU", env=("COMPUTE_PARTITION",)
    )
    pod_name: str = setting("", values.text, "this pod, which events are about", env=("POD_NAME",))
    pod_namespace: str = setting("", values.text, "this pod's namespace", env=("POD_NAMESPACE",))
