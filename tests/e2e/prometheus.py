"""A real Prometheus on the local cluster's network, set up as its operator would from the chart."""

import json
import subprocess
from contextlib import contextmanager

from . import tools
from .chart import CHART, NAME, pick, render

_ADDRESS = "127.0.0.1:19090"


def _job(monitor, endpoint, kubeconfig):
    def meta(label):
        return "__meta_kubernetes_service_label_" + label.replace(".", "_").replace("/", "_")

    def copy(source, target):
        return {"source_labels": [source], "target_label": target}

    wanted = {meta(k): v for k, v in monitor["selector"]["matchLabels"].items()}
    wanted["__meta_kubernetes_endpoint_port_name"] = endpoint["port"]
    spelling = {"sourceLabels": "source_labels", "targetLabel": "target_label"}
    return {
        "job_name": endpoint["port"],
        "honor_labels": endpoint["honorLabels"],
        "kubernetes_sd_configs": [{"role": "endpoints", "kubeconfig_file": str(kubeconfig)}],
        "relabel_configs": [
            *({"action": "keep", "source_labels": [k], "regex": v} for k, v in wanted.items()),
            copy(meta(monitor["jobLabel"]), "job"),
            copy("__meta_kubernetes_endpoint_port_name", "endpoint"),
            copy("__meta_kubernetes_namespace", "namespace"),
            copy("__meta_kubernetes_pod_name", "pod"),
            *({spelling.get(k, k): v for k, v in r.items()} for r in endpoint["relabelings"]),
        ],
    }


@contextmanager
def scraping(cluster, directory):
    """Yields a function from a PromQL query to its result, which is empty until there is data."""
    monitor = pick(render({"monitoring": {"serviceMonitor": True}}), "ServiceMonitor", NAME)["spec"]
    kubeconfig = cluster.directory / "pki/admin.conf"
    config = {
        "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
        "rule_files": [str(CHART / "files/alerts.yaml")],
        "scrape_configs": [_job(monitor, point, kubeconfig) for point in monitor["endpoints"]],
    }
    (directory / "prometheus.yml").write_text(json.dumps(config))

    def query(expression):
        command = [*cluster.wrapper, "curl", "-s", "--noproxy", "*", f"{_ADDRESS}/api/v1/query"]
        command += ["--data-urlencode", f"query={expression}"]
        answer = subprocess.run(command, capture_output=True, text=True, check=False).stdout
        if not answer.startswith("{"):
            return []
        assert json.loads(answer)["status"] == "success", (expression, answer)
        return json.loads(answer)["data"]["result"]

    command = [*cluster.wrapper, tools.path("prometheus"), f"--web.listen-address={_ADDRESS}"]
    with subprocess.Popen([*command, "--log.level=warn"], cwd=directory) as process:
        try:
            yield query
        finally:
            process.terminate()
