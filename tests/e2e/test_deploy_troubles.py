"""The installed chart on nodes and clusters that are not as it expects."""

import json

import pytest

from amdsim.waiting import until, until_equal

from .chart import NAME
from .release import PODS, SIMULATED, SIMULATOR_ROOT

GPU = "amd.com/gpu"
BASE = SIMULATED | {
    "simulator": {"enabled": True, "node": "mi300x-pair"},
    "partitioner": {"enabled": False},
    "metricssvc": {"enabled": False},
}
USUAL, MOVED = "/var/lib/kubelet/pod-resources", "/var/lib/moved/pod-resources"


def on_node(release, script):
    return release.cluster.script("exec", "sh", "-ec", script)


@pytest.fixture(scope="module")
def odd_node(bare_release):
    """The kubelet's root is moved, and the device nodes belong to a group."""
    release = bare_release
    # The kubelet goes on listening on a socket whose directory is renamed.
    on_node(release, f"mkdir /var/lib/moved; mv {USUAL} {MOVED}")
    try:
        release.upgrade(BASE, "--install", "--wait")
        release.wait_until_ready()
        release.pod()
        on_node(release, f"cd {SIMULATOR_ROOT}/dev; chgrp 106 kfd dri/*; chmod 660 kfd dri/*")
        yield release
    finally:
        on_node(release, f"mv -T {MOVED} {USUAL}; rmdir /var/lib/moved")


@pytest.fixture(scope="module")
def mended(odd_node):
    values = {"kubelet": {"podResourcesDir": MOVED}, "cdi": {"enabled": True}}
    odd_node.upgrade(BASE | values)
    odd_node.wait_until_ready()
    user = {"runAsUser": 1000, "runAsGroup": 1000}
    odd_node.start_pods(odd_node.manifest("user", {GPU: 1}, securityContext=user))
    return odd_node


def test_a_missing_kubelet_socket_is_reported_with_the_setting_to_change(odd_node):
    line = odd_node.wait_for_log("plugin", f"{USUAL}/kubelet.sock does not exist")
    assert "--pod-resources-dir" in line


def test_without_cdi_the_render_group_is_reported(odd_node):
    odd_node.simulate("mode", 1, "DPX")  # any change of the inventory has the plugin look again
    assert "supplementalGroups" in odd_node.wait_for_log("plugin", "group 106")
    odd_node.simulate("mode", 1, "SPX")


def test_the_value_for_a_moved_root_lets_the_plugin_name_pods(mended):
    assert mended.wait_for_log("plugin", f'to="pod {PODS}/user"')
    assert "does not exist" not in mended.log("plugin")


def test_cdi_supplies_the_render_group(mended):
    assert "106" in mended.in_pod("user", "id", "-G").split()


def test_a_refusing_api_server_is_named_and_costs_no_device(mended):
    release = mended
    until(lambda: "amd.com/gpu.count" in release.node()["metadata"]["labels"], "the labels")
    rules = release.cluster.get("clusterrole", NAME)["rules"]

    def grant(rules):
        patch = json.dumps({"rules": rules})
        release.kubectl("patch", "clusterrole", NAME, "-p", patch)

    def may_patch():
        user = f"--as=system:serviceaccount:{NAME}:{NAME}"
        return release.kubectl("auth", "can-i", "patch", "nodes", user, check=False).strip()

    grant([{"apiGroups": [""], "resources": ["nodes"], "verbs": ["watch"]}])
    until_equal(may_patch, "no")
    release.label("amd.com/gpu.count-")
    assert "cannot patch nodes" in release.wait_for_log("plugin", "answered 403")
    release.start_pods(release.manifest("unbothered", {GPU: 1}))
    assert release.statuses()["plugin"]["ready"]

    grant(rules)
    until(lambda: "amd.com/gpu.count" in release.node()["metadata"]["labels"], "the label")
    release.delete_pod("unbothered")


def test_a_second_plugin_is_named_and_neither_restarts(mended):
    release, directory = mended, "/var/lib/kubelet/device-plugins"
    volumes = {
        "node": ({"hostPath": {"path": SIMULATOR_ROOT}}, "/host"),
        "run": ({"emptyDir": {}}, "/host/run/amdgpu-k8s"),
        "state": ({"emptyDir": {}}, "/host/var/lib/amdgpu-k8s"),
        "kubelet": ({"hostPath": {"path": directory}}, f"/host{directory}"),
    }
    rival = release.manifest(
        "rival", {}, volumes=[{"name": n} | v for n, (v, _) in volumes.items()]
    )
    rival["spec"]["containers"][0] |= {
        "command": ["amdgpu-plugin", "--host-root=/host"],
        "volumeMounts": [{"name": n, "mountPath": path} for n, (_, path) in volumes.items()],
    }
    release.start_pods(rival)

    def rival_log():
        return release.cluster.kubectl("logs", f"-n={PODS}", "rival")

    until(lambda: "a second device plugin" in rival_log(), "the rival to notice ours")

    # Now ours is the one that comes second.
    release.kubectl("patch", "daemonset", NAME, "-p", _select("nowhere"))
    until(lambda: "registered with the kubelet" in rival_log(), "the rival to take over")
    release.kubectl("patch", "daemonset", NAME, "-p", _select(None))
    until(release.pod, "a new pod")
    assert "amd.com_gpu" in release.wait_for_log("plugin", "a second device plugin")
    until(lambda: release.statuses().get("plugin", {}).get("started"), "the startup probe")
    status, reason = release.fetch("rival", 5001, "/readyz")
    assert (status, "a second device plugin" in reason) == (503, True)
    assert release.fetch("rival", 5001, "/healthz")[0] == 200
    assert not release.statuses()["plugin"]["ready"]
    (theirs,) = release.cluster.get("pod", f"-n={PODS}", "rival")["status"]["containerStatuses"]
    assert theirs["restartCount"] == 0

    release.cluster.kubectl("delete", "pod", f"-n={PODS}", "rival")
    release.wait_until_ready()
    until_equal(release.allocatable, {GPU: 2})
    assert release.statuses()["plugin"]["restartCount"] == 0


def _select(pool):
    return json.dumps({"spec": {"template": {"spec": {"nodeSelector": {"pool": pool}}}}})
