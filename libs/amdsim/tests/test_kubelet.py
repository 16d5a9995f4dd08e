"""The stand-in kubelet behaves as the real one was seen to."""

import pytest

from amdcore import sockets
from amdcore.proto import podresources_pb2, podresources_pb2_grpc
from amdsim.kubelet import Container, Pod, Rejected
from amdsim.waiting import until_equal

GPU = "amd.com/gpu"


def test_init_containers_devices_are_reused_and_not_listed(make_node, kubelet, start):
    make_node("mi210")
    plugin = start("plugin")
    until_equal(kubelet.allocatable, {GPU: 8})
    sidecar, init = Container("sidecar", {GPU: 1}, "sidecar"), Container("init", {GPU: 2}, "init")
    first, second = Container("first", {GPU: 1}), Container("second", {GPU: 3})
    pod = kubelet.admit_pod(Pod("pod", [sidecar, init, first, second]))
    assert len(pod.holds(GPU)) == 5
    assert set(init.ids[GPU]) < {*first.ids[GPU], *second.ids[GPU]}
    with pytest.raises(Rejected, match="but 3 are available"):
        kubelet.admit("greedy", {GPU: 4})

    with sockets.connect_blocking(kubelet.pod_resources_dir / "kubelet.sock") as channel:
        stub = podresources_pb2_grpc.PodResourcesListerStub(channel)
        (listed,) = stub.List(podresources_pb2.ListPodResourcesRequest()).pod_resources
        got = stub.Get(
            podresources_pb2.GetPodResourcesRequest(pod_name="pod", pod_namespace="default")
        )
        offered = stub.GetAllocatableResources(podresources_pb2.AllocatableResourcesRequest())
    assert [(c.name, len(c.devices)) for c in listed.containers] == [
        ("sidecar", 1),
        ("first", 1),
        ("second", 3),
    ]
    assert (got.pod_resources, len(offered.devices)) == (listed, 8)

    plugin.kill()
    until_equal(kubelet.allocatable, {})
    assert kubelet.capacity() == {GPU: 8}
