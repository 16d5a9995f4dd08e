"""Slices under the stock scheduler and a real kubelet."""

from amdsim.waiting import until, until_equal

SLICE = "amd.com/gpu-slice"


def test_four_pods_share_one_gpu_and_a_fifth_waits(cluster, make_node, start_on_cluster, root):
    cluster.attach(make_node("gpus: [{model: mi300x, at: [05]}]"))
    start_on_cluster("plugin", "--slices=4")
    until_equal(cluster.allocatable, {SLICE: 4})
    until(lambda: cluster.labels().get("amd.com/gpu.sharing") == "slices", "the labels")

    def mask(pod):
        cluster.wait_until_running(pod)
        script = "echo $HSA_CU_MASK $HIP_DEVICE_MEMORY_LIMIT_0 /dev/dri/render*; ls /usr/local/vgpu"
        found, *rest = cluster.shell(pod, script).split()
        assert rest == ["49148m", "/dev/dri/renderD128", "accounts", "libamvgpu.so", "limits"]
        return found

    for name in "abc":
        cluster.create_pod(name, {SLICE: 1})
    init = cluster.container("init", {SLICE: 1}, "test -s /usr/local/vgpu/limits")
    cluster.create_pod("d", {SLICE: 1}, initContainers=[init])
    masks = {name: mask(name) for name in "abcd"}
    assert set(masks.values()) == {"0:0-71", "0:72-143", "0:144-215", "0:216-287"}

    cluster.create_pod("e", {SLICE: 1})
    until(lambda: f"Insufficient {SLICE}" in str(cluster.get("pod", "e")["status"]), "a refusal")
    cluster.kubectl("delete", "pod", "d", "--now")
    assert mask("e") == masks["d"]
    until_equal(lambda: len(list((root / "var/lib/amdgpu-k8s/containers").iterdir())), 4)
