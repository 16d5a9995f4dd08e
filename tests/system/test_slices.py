"""Shared GPUs as the plugin grants them and metricssvc reports them."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from amdsim import hami
from amdsim.kubelet import Container, Pod
from amdsim.waiting import until, until_equal

GPU, SLICE, A, B = "amd.com/gpu", "amd.com/gpu-slice", "0000:05:00.0", "0000:85:00.0"
MIB, GIB = 1 << 20, 1 << 30


@pytest.fixture
def scrape(start):
    """The values of a metric, each after the labels that are asked for."""
    service = []

    def values(name, *labels):
        service[:] = service or [start("metricssvc", "--listen=127.0.0.1:0")]
        families = text_string_to_metric_families(service[0].get("/metrics")[1])
        samples = [
            sample for family in families for sample in family.samples if sample.name == name
        ]
        return sorted((*map(sample.labels.get, labels), sample.value) for sample in samples)

    return values


def test_pods_that_share_a_partition_each_have_their_own_use(make_node, kubelet, start, scrape):
    node = make_node("gpus: [{model: mi300x, at: [05, 15, 25, 35, 85, 95, a5, b5], compute: DPX}]")
    start("health")
    start("plugin", "--slices=2")
    until_equal(kubelet.allocatable, {SLICE: 32})
    large, small = (kubelet.admit(name, {SLICE: 1}) for name in ("large", "small"))
    assert large.main.ids[SLICE] + small.main.ids[SLICE] == [f"{A}-slice-{n}-of-2" for n in (1, 2)]
    with node.changing():
        node.start_process({(A, 0): 10 * GIB}, pod_uid=large.uid)
        node.start_process({(A, 0): 2 * GIB}, pod_uid=small.uid)

    used = [("large", 10 * GIB), ("small", 2 * GIB)]
    until_equal(lambda: scrape("amdgpu_container_vram_used_bytes", "pod"), used)
    assert scrape("amdgpu_container_vram_limit_bytes") == [(48 * GIB,)] * 2
    assert scrape("amdgpu_container_cus_granted") == [(76,)] * 2
    assert (len(scrape("gpu_total_vram")), len(scrape("gpu_package_power"))) == (16, 8)


def test_metrics_follow_hamis_choice_and_not_the_kubelets(make_node, kubelet, api, start, scrape):
    node = make_node()
    start("health")
    start("plugin", "--mode=hami", *api.flags)
    until_equal(kubelet.allocatable, {GPU: 20})
    chosen = until(lambda: hami.registered(api))[1]["id"]
    pod = Pod("pod", [Container("main", {GPU: 1}, ids={GPU: [f"{A}#0"]})])
    kubelet.admit_pod(hami.bind(api, pod, f"{chosen},amd,4096,76:;"))
    node.start_process({(B, 0): GIB}, pod_uid=pod.uid)

    used = [("pod", chosen, GIB)]
    until_equal(lambda: scrape("hami_vgpu_memory_used_bytes", "pod", "device_uuid"), used)
    assert scrape("hami_vgpu_memory_limit_bytes", "device_uuid") == [(chosen, 4096 * MIB)]
