"""The scene in which a GPU fails, is withdrawn, and returns once an operator acknowledges it."""

from prometheus_client.parser import text_string_to_metric_families

from amdgpuctl import health_client, health_view, output
from amdgpuctl.demo.stage import Stage
from amdsim.files import ras
from amdsim.launch import Running
from amdsim.models import GIB
from amdsim.waiting import until, until_equal

NODE = "mi300x-pair"
_GPU = "amd.com/gpu"


def play(stage: Stage) -> None:
    kubelet, node = stage.kubelet, stage.node
    stage.heading("The plugin, health and metricssvc start on 2 MI300X, and a pod takes 40 GiB")
    stage.start("plugin")
    health = stage.start("health", "--health-interval=100ms", "--health-ras-interval=100ms")
    metrics = stage.start("metricssvc", "--listen=127.0.0.1:0", "--metrics-max-age=0")
    until_equal(kubelet.allocatable, {_GPU: 2})
    pod = kubelet.admit("training", {_GPU: 1})
    (used,) = pod.main.ids[_GPU]
    node.start_process({(used, 0): 40 * GIB}, pod_uid=pod.uid)
    health.logged("judging")
    stage.show_allocatable()
    _show(metrics, "amdgpu_container_vram_used_bytes", 40 * GIB, "pod", "bdf")

    failing = next(gpu for gpu in node.machine.gpus if gpu.bdf != used)
    stage.heading(f"{failing.bdf} counts an uncorrectable ECC error")
    with node.changing() as machine:
        ras.errors(machine, failing).ecc["umc", "ue"] += 1
    until_equal(kubelet.allocatable, {_GPU: 1})
    stage.show_allocatable()
    health_view.show(health_view.describe(*health_client.state(stage.host)))
    _show(metrics, "amdgpu_health_reason", 1, "bdf", "code")

    stage.heading(f"An operator runs: amdgpuctl health ack {failing.bdf}")
    outcome = health_client.acknowledge(stage.host, [failing.bdf])
    health_view.show_outcome(health_view.describe_outcome(outcome))
    until_equal(kubelet.allocatable, {_GPU: 2})
    stage.show_allocatable()


def _show(metrics: Running, name: str, value: int, *labels: str) -> None:
    """Waits for a scrape to have the series, and prints it with those of its labels."""

    def scraped() -> list[str]:
        lines = [line for line in metrics.get("/metrics")[1].splitlines() if line.startswith(name)]
        return [
            ",".join(f'{key}="{sample.labels[key]}"' for key in labels)
            for family in text_string_to_metric_families("\n".join(lines))
            for sample in family.samples
            if (sample.name, sample.value) == (name, value)
        ]

    for shown in until(scraped, f"the metric {name}"):
        output.line(f"Scraped: {name}{{{shown}}} {value}")
