"""A real one-node cluster, whose kubelet is served by real services on simulated GPUs."""

import json
import os
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest

from amdsim.waiting import until

from .chart import CHART, NAME
from .release import SIMULATED, SIMULATOR_ROOT, Release

SCRIPT = Path(__file__).with_name("local-cluster.sh")
NODE = "node-1"


class Cluster:
    def __init__(self, directory):
        self.directory = directory
        init = (directory / "init.pid").read_text().split()[0]
        self.file_system = Path(f"/proc/{init}/root")
        # The API server is reachable only in the cluster's network namespace.
        self.wrapper = ("nsenter", "--target", init, "--net")
        self.flags = (f"--kubeconfig={directory}/pki/admin.conf", f"--node-name={NODE}")

    def script(self, verb, *arguments, stdin=None, check=True):
        command = [SCRIPT, verb, self.directory, *arguments]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
        assert not check or done.returncode == 0, f"{arguments}: {done.stdout}{done.stderr}"
        return done.stdout

    def kubectl(self, *arguments, **options):
        return self.script("exec", "kubectl", *arguments, **options)

    def get(self, *what):
        return json.loads(self.kubectl("get", *what, "-o", "json"))

    def apply(self, manifest):
        self.kubectl("apply", "-f", "-", stdin=json.dumps(manifest))

    def node(self):
        return self.get("node", NODE)

    def labels(self):
        return self.node()["metadata"]["labels"]

    def allocatable(self):
        found = self.node()["status"]["allocatable"].items()
        return {name: int(n) for name, n in found if name.startswith("amd.com/") and n != "0"}

    @staticmethod
    def container(name, limits, command="exec sleep inf", **fields):
        return {
            "name": name,
            "image": "localhost/busybox:local",
            "command": ["sh", "-c", command],
            "resources": {"limits": limits},
            **fields,
        }

    def create_pod(self, name, limits, **spec):
        defaults = {
            "containers": [self.container("main", limits)],
            "terminationGracePeriodSeconds": 0,
        }
        self.apply(
            {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": defaults | spec}
        )

    def wait_until_running(self, name):
        def running():
            status = self.get("pod", name)["status"]
            assert status["phase"] != "Failed", status
            return status["phase"] == "Running"

        until(running, f"pod {name} to run", timeout=120)

    def run_pod(self, name, limits, **spec):
        self.create_pod(name, limits, **spec)
        self.wait_until_running(name)

    def shell(self, pod, command):
        return self.kubectl("exec", pod, "--", "sh", "-c", command)

    def attach(self, node):
        """Joins a simulated node's root to the kubelet, and gives the cluster its device nodes."""
        for name in ("kubelet", "amdgpu-k8s"):
            (self.directory / "var/lib" / name).mkdir(exist_ok=True)
            (node.root / "var/lib").mkdir(parents=True, exist_ok=True)
            (node.root / "var/lib" / name).symlink_to(self.directory / "var/lib" / name)
        (node.root / "var/run").mkdir()
        (node.root / "var/run/cdi").symlink_to(self.file_system / "run/cdi")
        (self.file_system / "dev/dri").mkdir(exist_ok=True)
        for path in (node.root / "dev/kfd", *(node.root / "dev/dri").iterdir()):
            fake = self.file_system / path.relative_to(node.root)
            fake.unlink(missing_ok=True)
            os.mknod(fake, stat.S_IFCHR, os.makedev(1, 3))  # the null device
            fake.chmod(0o666)
        return node

    def forget_events(self, namespace):
        """In one request: kubectl would delete five a second."""
        self.kubectl("delete", "--raw", f"/api/v1/namespaces/{namespace}/events")

    def reset(self):
        self.kubectl("delete", "pods", "--all", "--now")
        self.forget_events("default")
        shutil.rmtree(self.directory / "var/lib/amdgpu-k8s", ignore_errors=True)
        metadata = self.node()["metadata"]
        patch = {
            section: {key: None for key in metadata.get(section, ()) if "kubernetes.io/" not in key}
            for section in ("labels", "annotations")
        }
        self.kubectl("patch", "node", NODE, "--type=merge", "-p", json.dumps({"metadata": patch}))
        until(lambda: not self.allocatable(), "the kubelet to drop the last test's devices")


class RemoteCluster(Cluster):
    """Any cluster that kubectl and helm reach. Its nodes are out of the tests' reach."""

    def __init__(self, kubeconfig):
        self._environment = os.environ | {"KUBECONFIG": kubeconfig}

    def script(self, verb, *arguments, stdin=None, check=True):
        if verb != "exec":
            pytest.skip(f"{verb} needs the local cluster")
        options = {"input": stdin, "env": self._environment, "capture_output": True, "text": True}
        done = subprocess.run(arguments, check=False, **options)
        assert not check or done.returncode == 0, f"{arguments}: {done.stdout}{done.stderr}"
        return done.stdout


def _obstacle():
    if os.geteuid():
        return "it needs root"
    if not Path("/sys/fs/cgroup/memory/cgroup.procs").exists():
        return "it needs cgroup v1 or hybrid"
    return None if shutil.which("micromamba") else "it needs micromamba"


@pytest.fixture(scope="session")
def running_cluster():
    """Set E2E_CLUSTER to the directory of a cluster that is up, to use that one."""
    if os.environ.get("E2E_KUBECONFIG"):
        pytest.skip("it needs the local cluster's node, and E2E_KUBECONFIG names another cluster")
    if given := os.environ.get("E2E_CLUSTER"):
        yield Cluster(Path(given))
        return
    if obstacle := _obstacle():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"END-TO-END TESTS DID NOT RUN: this machine cannot host the cluster; {obstacle}")
    directory = Path(tempfile.mkdtemp(prefix="e2e-"))
    subprocess.run([SCRIPT, "up", directory], check=True)
    try:
        yield Cluster(directory)
    finally:
        subprocess.run([SCRIPT, "down", directory], check=True)


@pytest.fixture
def cluster(running_cluster):
    """Ask for it before `start`, so that a test's services have ended when it is reset."""
    yield running_cluster
    running_cluster.reset()


@pytest.fixture
def start_on_cluster(cluster, start):
    """Like `start`, with the cluster's API server."""

    def launch(name, *flags, **options):
        return start(name, *cluster.flags, *flags, wrapper=cluster.wrapper, **options)

    return launch


@pytest.fixture(scope="session")
def images(running_cluster, tmp_path_factory):
    """Builds the four images and loads them. E2E_IMAGES names an archive that is built already."""
    if not (archive := os.environ.get("E2E_IMAGES")):
        directory = tmp_path_factory.mktemp("images")
        subprocess.run([SCRIPT.with_name("build-images.sh"), directory], check=True)
        archive = directory / "images.tar"
    running_cluster.script("import", archive)
    return Path(archive)


@pytest.fixture(scope="module")
def bare_release(running_cluster, images):
    """Not yet installed, on the local cluster. Whatever a module installs is removed after it."""
    cluster = running_cluster
    cluster.script("exec", "rm", "-rf", "/dev/kfd", "/dev/dri")  # earlier tests'
    cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAME}})
    try:
        with Release(cluster) as release:
            yield release
    finally:
        release.helm("uninstall", NAME, "--ignore-not-found")
        release.kubectl("delete", "daemonsets,secrets", "--all")
        until(lambda: not cluster.get("pods", f"-n={NAME}")["items"], "the release's pods to end")
        cluster.forget_events(NAME)
        left = (
            SIMULATOR_ROOT,
            "/dev/kfd",
            "/dev/dri",
            "/run/amdgpu-k8s",
            "/run/cdi/amdgpu-k8s.json",
        )
        cluster.script("exec", "rm", "-rf", *left, "/var/lib/amd-metrics-exporter")
        gone = {"status": {"conditions": [{"type": "AMDGPUUnhealthy", "$patch": "delete"}]}}
        cluster.kubectl("patch", "node", NODE, "--subresource=status", "-p", json.dumps(gone))
        cluster.reset()


@pytest.fixture(scope="module")
def release(request, before_install):
    """The chart with the simulator, and with the values and the object of `before_install`.

    With E2E_KUBECONFIG it is the release amdgpu-k8s on that cluster, which is rolled back after.
    """
    values, needed = before_install
    if not (kubeconfig := os.environ.get("E2E_KUBECONFIG")):
        release = request.getfixturevalue("bare_release")
        release.cluster.apply(needed)
        release.helm(
            "install", NAME, CHART, "--wait", "--values=-", stdin=json.dumps(SIMULATED | values)
        )
        release.wait_until_ready()
        release.pod()
        yield release
        return
    release = Release(RemoteCluster(kubeconfig))
    present = json.loads(release.helm("get", "values", NAME, "--all", "--output=json"))
    assert present["simulator"] == {"enabled": True, "node": "mi300x"}, "it must simulate mi300x"
    revision = json.loads(release.helm("status", NAME, "--output=json"))["version"]
    try:
        with release:
            release.cluster.apply(needed)
            release.upgrade(values, "--reuse-values", "--wait")
            release.wait_until_ready()
            release.pod()
            yield release
    finally:
        release.helm("rollback", NAME, str(revision), "--wait")
        release.kubectl("delete", "-f", "-", stdin=json.dumps(needed))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """A failure of the installed chart comes with its containers' logs."""
    report = yield
    used = getattr(item, "funcargs", None) or {}
    if report.failed and (release := used.get("release") or used.get("bare_release")):
        report.sections.append(("The chart's logs", release.all_logs()))
    return report
