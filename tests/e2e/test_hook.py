"""The hook and the watchdog in real containers, against the stand-in HIP."""

import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from amdsim.machine import Workload
from amdsim.waiting import until, until_equal
from amvgpu import build

SLICE, DEVICE, LIMIT = "amd.com/gpu-slice", ("0000:03:00.0", 0), 2046 << 20
SOURCES = Path(__file__).resolve().parents[2] / "libs/amvgpu/tests/c"


@pytest.fixture
def probe(tmp_path):
    """A glibc program that takes HIP calls on its standard input."""
    directory = tmp_path / "probe"
    directory.mkdir()
    flags = ["-pthread", f"-L{directory}", f"-Wl,-rpath,{directory}"]
    for output, *arguments in (
        ("libhsa-runtime64.so", "-shared", "-fPIC", SOURCES / "hsa.c"),
        ("libamdhip64.so", "-shared", "-fPIC", SOURCES / "hip.c", "-lhsa-runtime64"),
        ("probe", *SOURCES.glob("probe*.c"), "-lamdhip64", "-lhsa-runtime64", "-ldl"),
    ):
        command = [*build.find_compiler(), *flags, *arguments, "-o", directory / output]
        subprocess.run(command, check=True)
    return directory / "probe"


def host_pid(uid, name):
    def find():
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                ours = uid in (process / "cgroup").read_text()
                if ours and (process / "cmdline").read_text() == name:
                    return int(process.name)

    return until(find, f"process {name!r}")


def test_a_pod_cannot_widen_its_slice_and_a_static_program_is_reported(
    cluster, make_node, start_on_cluster, probe, root
):
    node = cluster.attach(make_node("gpus: [{model: rx7800xt, at: [03]}]"))
    (root / "proc/locks").unlink()
    (root / "proc/locks").symlink_to("/proc/locks")
    plugin = start_on_cluster("plugin", "--slices=8", "--watchdog-grace=1")
    until_equal(cluster.allocatable, {SLICE: 8})

    # The image is a static busybox, so glibc comes from the machine.
    paths = [
        path for path in ("/lib", "/lib64", "/usr/lib", str(probe.parent)) if Path(path).exists()
    ]
    wider = {"HIP_DEVICE_MEMORY_LIMIT_0": "16g", "HSA_CU_MASK": "0:0-59"}
    greedy = cluster.container(
        "main",
        {SLICE: 1},
        f"(echo hipMalloc {LIMIT // 2}; sleep 3600) | {probe}",
        env=[{"name": name, "value": value} for name, value in wider.items()],
        volumeMounts=[
            {"name": f"v{n}", "mountPath": path, "readOnly": True} for n, path in enumerate(paths)
        ],
        securityContext={"runAsUser": 1000, "readOnlyRootFilesystem": True},
    )
    volumes = [{"name": f"v{n}", "hostPath": {"path": path}} for n, path in enumerate(paths)]
    cluster.run_pod("greedy", {}, containers=[greedy], volumes=volumes)
    cluster.run_pod(
        "static", {SLICE: 1}, containers=[cluster.container("main", {SLICE: 1}, "exec sleep 3600")]
    )
    until(lambda: cluster.kubectl("logs", "greedy").startswith("0 "), "the first allocation")

    assert cluster.shell("greedy", "echo $HIP_DEVICE_MEMORY_LIMIT_0").strip() == "16g"
    calls = f"hipMalloc {LIMIT // 2 + 1}\nhipMalloc {LIMIT // 2}\nhipMemGetInfo\ngetenv HSA_CU_MASK"
    refused, allowed, info, mask = cluster.shell("greedy", f"echo '{calls}' | {probe}").splitlines()
    assert (refused.split()[0], allowed.split()[0], info, mask) == (
        "2",
        "0",
        f"0 0 {LIMIT}",
        "0:0-5",
    )
    assert cluster.shell("greedy", "echo >>/usr/local/vgpu/limits 2>&1 || echo kept").endswith(
        "kept\n"
    )

    # The simulated driver is told of the real processes.
    with node.changing() as machine:
        for pod, command in (("greedy", f"{probe}\0"), ("static", "sleep\x003600\0")):
            uid = cluster.get("pod", pod)["metadata"]["uid"]
            pid = host_pid(uid, command)
            machine.workloads[pid] = Workload(pid, {DEVICE: LIMIT // 2}, pod_uid=uid)

    def reported():
        events = cluster.get("events")["items"]
        return [
            (e["involvedObject"]["name"], e["reason"]) for e in events if "AMDGPU" in e["reason"]
        ]

    until_equal(reported, [("static", "AMDGPUSliceUnhooked")])
    assert cluster.get("pod", "static")["status"]["phase"] == "Running"

    plugin.stop()
    start_on_cluster("plugin", "--slices=8", "--watchdog-grace=1", "--strict")
    until_equal(lambda: [p["metadata"]["name"] for p in cluster.get("pods")["items"]], ["greedy"])
