"""The pod as real nodes get it, with each container's own mounts in place of the simulator's."""

import json
import re
import sys

import yaml

from amdcore.host import Host
from amdsim import control, node, simulation
from amdsim.waiting import until, until_equal

from .chart import DEPLOY, NAME, SERVICES, containers, pod_spec, render


def apply(release, objects, verb="apply"):
    everything = {"apiVersion": "v1", "kind": "List", "items": objects}
    release.kubectl(verb, "-f", "-", stdin=json.dumps(everything))


def remove(release, objects):
    print(release.all_logs())
    apply(release, [found for found in objects if found["kind"] != "Namespace"], "delete")
    until(lambda: not release.cluster.get("pods", f"-n={NAME}")["items"], "the pod to end")


def test_the_plain_manifest_is_ready_and_quiet_on_a_node_without_a_gpu(bare_release):
    release = bare_release
    objects = list(yaml.safe_load_all((DEPLOY / "amdgpu-k8s.yaml").read_text()))
    for container in containers(objects).values():
        container["image"] = container["image"].rpartition(":")[0] + ":local"
    before = release.cluster.node()
    try:
        apply(release, objects)
        release.wait_until_ready()
        for service in SERVICES:
            log = release.log(service)
            assert "serving HTTP" in log
            assert not re.search("level=(warning|error)|Traceback", log), log
        after = release.node()
        for section in ("labels", "annotations"):
            assert after["metadata"][section] == before["metadata"][section]
        assert not [c for c in after["status"]["conditions"] if "GPU" in c["type"]]
        events = release.cluster.get("events", "-A")["items"]
        assert not [e for e in events if e["source"].get("component", "").startswith("amd")]
        assert release.allocatable() == {}

        probe = "import shutil, importlib.util as u, amdcore.service as s, os;"
        probe += "print(shutil.which('gcc'), os.path.exists(u.cache_from_source(s.__file__)))"
        assert release.run("metricssvc", "python3", "-c", probe).split() == ["None", "True"]
        assert "CapEff:\t0000000000000000" in release.run("metricssvc", "cat", "/proc/1/status")
        assert not release.run("metricssvc", "ls", "/var/run/secrets", check=False)
    finally:
        remove(release, objects)


def test_those_mounts_suffice_for_a_memory_change_a_slice_and_a_scrape(bare_release, root):
    release = bare_release
    reload = f"{sys.executable} -m amdgpuctl sim do reload-driver --host-root '{root}'"
    objects = render(
        {"image": {"tag": "local"}, "slices": 2, "partitioner": {"reloadCommand": reload}}
    )
    for source in filter(None, (volume.get("hostPath") for volume in pod_spec(objects)["volumes"])):
        if source["path"] in ("/sys", "/dev", "/proc"):
            source["path"] = f"{root}{source['path']}"
    machine = node.load("mi300x-pair")
    machine.boot_id = Host().boot_id()  # which the containers without /proc ask of the kernel
    with (
        simulation.simulate(machine, root, kubelet=False) as sim,
        control.serving(sim),
    ):
        (root / "dev/null").touch()  # as on a real node, /dev outlasts the driver
        release.cluster.attach(sim.node)
        try:
            apply(release, objects)
            release.wait_until_ready()
            release.pod()
            release.label("dcm.amd.com/gpu-config-profile=dpx_nps2_all")
            until_equal(release.allocatable, {"amd.com/gpu-slice": 2 * 2 * 2})
            assert {(g.compute, g.memory) for g in sim.node.machine.gpus} == {("DPX", "NPS2")}

            release.start_pods(release.manifest("user", {"amd.com/gpu-slice": 8}))
            uid = release.cluster.get("pods", "-A", "--field-selector=metadata.name=user")["items"][
                0
            ]["metadata"]["uid"]
            sim.node.start_process({(sim.node.gpu(0).bdf, 1): 12345 << 12}, pod_uid=uid)
            series = rf'^amdgpu_container_vram_used_bytes\{{.*pod="user".*\}} {12345 << 12}$'
            until(
                lambda: re.search(series, release.fetch("user", 5000, "/metrics")[1], re.M),
                "the process to be traced to its pod",
            )
        finally:
            remove(release, objects)
