"""The chart, running on a cluster. On a remote one, kubectl and helm are all that it takes."""

import json

from amdsim.waiting import until

from .chart import CHART, NAME

PODS = "amdgpu-k8s-test"  # the namespace of the tests' own pods
SIMULATOR_ROOT = "/var/lib/amdgpu-k8s-simulator"
SIMULATED = {"image": {"tag": "local"}, "simulator": {"enabled": True}}
_FETCH = """
import sys, urllib.error, urllib.request
try:
    answer = urllib.request.urlopen(sys.argv[1])
except urllib.error.HTTPError as refusal:
    answer = refusal
print(answer.status, answer.read().decode())
"""


class Release:
    def __init__(self, cluster):
        self.cluster = cluster
        self.is_local = hasattr(cluster, "directory")
        self.node_name = None  # the one node that the tests use

    def kubectl(self, *arguments, **options):
        return self.cluster.kubectl(f"--namespace={NAME}", *arguments, **options)

    def helm(self, *arguments, **options):
        return self.cluster.script("exec", "helm", f"--namespace={NAME}", *arguments, **options)

    def upgrade(self, values, *flags):
        self.helm("upgrade", NAME, CHART, "--values=-", *flags, stdin=json.dumps(values))

    def pod(self, name=NAME):
        """The node's pod that is not on its way out, or None."""
        found = self.cluster.get("pods", f"-n={NAME}", f"-l=app.kubernetes.io/name={name}")
        for pod in found["items"]:
            if "deletionTimestamp" not in pod["metadata"] and "nodeName" in pod["spec"]:
                self.node_name = self.node_name or pod["spec"]["nodeName"]
                if pod["spec"]["nodeName"] == self.node_name:
                    return pod
        return None

    def statuses(self):
        found = (self.pod() or {}).get("status", {}).get("containerStatuses", ())
        return {status["name"]: status for status in found}

    def wait_until_ready(self):
        self.kubectl("rollout", "status", f"daemonset/{NAME}", "--timeout=240s")

    def run(self, container, *command, **options):
        name = f"{NAME}-simulator" if container == "simulator" else NAME
        pod = self.pod(name)["metadata"]["name"]
        return self.kubectl("exec", pod, "-c", container, "--", *command, **options)

    def kill(self, container):
        """With SIGKILL where the node is in reach: from inside, only SIGTERM gets through."""
        if self.is_local:
            task = self.statuses()[container]["containerID"].partition("://")[2]
            self.cluster.script("exec", "ctr", "task", "kill", "--signal=KILL", task)
        else:
            self.run(container, "sh", "-c", "kill 1", check=False)

    def simulate(self, *words):
        return self.run("simulator", "amdgpuctl", "sim", "do", *map(str, words))

    def log(self, container):
        return self.kubectl("logs", self.pod()["metadata"]["name"], "-c", container, check=False)

    def all_logs(self):
        which = (f"-l=app.kubernetes.io/instance={NAME}", "--all-containers")
        return self.kubectl("logs", *which, "--tail=40", check=False)

    def wait_for_log(self, container, text):
        """Returns the line."""

        def lines():
            return [line for line in self.log(container).splitlines() if text in line]

        return until(lines, f"{container} to log {text!r}", timeout=120)[0]

    def node(self):
        return self.cluster.get("node", self.node_name)

    def allocatable(self):
        found = self.node()["status"]["allocatable"].items()
        return {name: int(n) for name, n in found if name.startswith("amd.com/") and n != "0"}

    def label(self, *labels):
        self.cluster.kubectl("label", "--overwrite", "node", self.node_name, *labels)

    def manifest(self, name, limits, **spec):
        """A pod of our own image, which is the one image that every such cluster has."""
        ours = self.pod()["spec"]
        container = {
            "name": "main",
            "image": ours["containers"][0]["image"],
            "imagePullPolicy": ours["containers"][0]["imagePullPolicy"],
            "command": ["sh", "-c", "trap exit TERM; sleep inf & wait"],
            "resources": {"limits": limits},
        }
        defaults = {
            "containers": [container],
            "nodeSelector": {"kubernetes.io/hostname": self.node_name},
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": False,
        }
        metadata = {"name": name, "namespace": PODS}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": defaults | spec}

    def start_pods(self, *manifests):
        self.cluster.apply({"apiVersion": "v1", "kind": "List", "items": manifests})
        names = [f"pod/{manifest['metadata']['name']}" for manifest in manifests]
        self.cluster.kubectl("wait", f"-n={PODS}", "--for=condition=Ready", "--timeout=3m", *names)

    def delete_pod(self, name):
        """Without waiting: a pod that needs its devices waits for them in the scheduler."""
        self.cluster.kubectl("delete", "pod", f"-n={PODS}", name, "--wait=false")

    def in_pod(self, name, *command):
        return self.cluster.kubectl("exec", f"-n={PODS}", name, "--", *command)

    def fetch(self, client, port, path):
        """The status and body of one of our pod's HTTP paths, as the pod `client` gets them."""
        url = f"http://{self.pod()['status']['podIP']}:{port}{path}"
        status, _, body = self.in_pod(client, "python3", "-c", _FETCH, url).partition(" ")
        return int(status), body

    def __enter__(self):
        self.cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": PODS}})
        until(lambda: self.cluster.get("serviceaccounts", f"-n={PODS}")["items"], "an account")
        return self

    def __exit__(self, *_):
        self.cluster.kubectl("delete", "pods", "--all", f"-n={PODS}")
        self.cluster.forget_events(PODS)
