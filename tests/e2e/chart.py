"""The Helm chart, rendered without a cluster."""

import json
import subprocess
from pathlib import Path

import yaml

from . import tools

CHECKOUT = Path(__file__).resolve().parents[2]
DEPLOY = CHECKOUT / "deploy"
CHART = DEPLOY / "chart"
NAME = "amdgpu-k8s"  # of the release, its namespace and its objects
SERVICES = ("plugin", "partitioner", "health", "metricssvc")

tools.PACKAGES["helm"] = (tools._conda, "kubernetes-helm=4.2.0")
tools.PACKAGES["actionlint"] = (tools._conda, "actionlint=1.7.12")

# Every value that adds something to the output.
EVERYTHING = {
    "strictSlices": True,
    "hami": {"enabled": True, "operatingMode": "partition", "computePartition": "qpx"},
    "cdi": {"enabled": True},
    "exporterConfig": {"GPUConfig": {"CustomLabels": {"CLUSTER_NAME": "test"}}},
    "partitioner": {
        "evict": True,
        "stopUnits": True,
        "reloadCommand": "modprobe -r amdgpu && modprobe amdgpu",
        "profiles": {
            "gpu-config-profiles": {
                "quarters": {"profiles": [{"computePartition": "QPX", "memoryPartition": "NPS1"}]}
            }
        },
    },
    "metricssvc": {
        "grpc": {"enabled": True, "tlsSecret": "tls", "clientCertificates": True},
        "readPodLabels": True,
    },
    "monitoring": {"serviceMonitor": True, "alerts": True, "dashboard": True},
}


def helm(*arguments, values=None):
    command = [tools.path("helm"), *arguments, CHART, f"--namespace={NAME}", "--values=-"]
    text = json.dumps(values or {})
    return subprocess.run(command, input=text, capture_output=True, text=True, check=False)


def render(values=None, *flags):
    done = helm("template", *flags, NAME, values=values)
    assert done.returncode == 0, done.stderr
    return [found for found in yaml.safe_load_all(done.stdout) if found]


def pick(objects, kind, name=NAME):
    (found,) = [o for o in objects if (o["kind"], o["metadata"]["name"]) == (kind, name)]
    return found


def pod_spec(objects):
    return pick(objects, "DaemonSet")["spec"]["template"]["spec"]


def containers(objects):
    return {container["name"]: container for container in pod_spec(objects)["containers"]}


def merged(base, change):
    both = {k: merged(base[k], v) for k, v in change.items() if isinstance(base.get(k), dict)}
    return base | change | both
