"""metricssvc's settings, which include the flags of AMD's exporter."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from amdcore import exporter, values
from amdcore.documents import Document
from amdcore.settings import setting

DEFAULT_PORT = 5000


def port(value: Document) -> int:
    if (number := values.count(value)) > 65535:
        raise ValueError(f"expected a port, not {number}")
    return number


def _listen(value: Document) -> Any:
    """`off` is an empty tuple, which tells it from a setting that was not given."""
    return values.address(value) or ()


def _unused_switch() -> bool:
    return setting(False, values.boolean, "")


@dataclass(frozen=True)
class MetricsSettings(exporter.ExporterSettings):
    listen: tuple[str, int] | None = setting(
        None, _listen, "HOST:PORT for /metrics, /healthz and /readyz, or off (default: :5000)"
    )
    metrics_max_age: float = setting(
        5.0, values.seconds, "seconds for which a reading of the GPUs serves further scrapes"
    )
    metrics_exporter_socket: bool = setting(
        True, values.boolean, "also serve on the exporter's socket while no exporter does"
    )
    metrics_hami: bool = setting(True, values.boolean, "also publish the metrics of HAMi's monitor")
    metrics_debug_api: bool = setting(False, values.boolean, "allow SetError on the unix sockets")
    metrics_grpc_listen: tuple[str, int] | None = setting(
        None, values.address, "HOST:PORT for the gRPC API, read-only; needs a TLS certificate"
    )
    metrics_tls_cert: Path | None = setting(None, values.path, "its certificate chain, in PEM")
    metrics_tls_key: Path | None = setting(None, values.path, "its private key, in PEM")
    metrics_tls_client_ca: Path | None = setting(
        None, values.path, "if given, clients need a certificate from this authority"
    )
    metrics_bind: str = setting(
        "", values.text, "the host to listen on when --listen is not given", flags=("bind",)
    )
    metrics_port: int | None = setting(
        None,
        port,
        "the port when --listen is not given (default: ServerPort of config.json, or 5000)",
        env=("METRICS_EXPORTER_PORT",),
    )
    # HAMi's monitor takes this in place of --listen.
    metrics_bind_address: tuple[str, int] | None = setting(None, values.address, "")

    # Existing manifests of the exporter and of HAMi's monitor pass these. They change nothing.
    monitor_gpu: bool = _unused_switch()
    monitor_nic: bool = _unused_switch()
    monitor_ifoe: bool = _unused_switch()
    enable_k8s: bool = _unused_switch()
    enable_k8s_scl: bool = _unused_switch()
    enable_slurm_scl: bool = _unused_switch()
    enable_cri: bool = _unused_switch()
    sriov_enable: bool = _unused_switch()
    exit_on_agent_down: bool = _unused_switch()
    exit_on_rocpctl_error: bool = _unused_switch()
    log_file_path: str = setting("", values.text, "")
    agent_grpc_port: str = setting("", values.text, "", flags=("s",))
    cgroup_root: str = setting("", values.text, "")
    drm_root: str = setting("", values.text, "")
