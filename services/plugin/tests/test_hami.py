"""HAMi mode through the real plugin, with the scheduler's part written out by each test."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import pytest

from amdcore import holds, sockets, store, streams
from amdcore.host import Host
from amdcore.proto import deviceplugin_pb2, holds_pb2, holds_pb2_grpc, verdicts_pb2
from amdsim import hami
from amdsim.apiserver.objects import Refused
from amdsim.files import cgroups
from amdsim.kubelet import Container, Pod, Rejected
from amdsim.waiting import until, until_equal
from services.plugin.tests.hami_scene import BDFS, GPU, IDS, NODE, ROCR, Scene, spelt


@pytest.fixture
def scene(make_node, kubelet, api, start, kill):
    return Scene(make_node(NODE), kubelet, api, start, kill)


def got(container):
    """The mask, the limits, and whether the hook is there."""
    env = container.env
    limits = [value for name, value in sorted(env.items()) if "MEMORY_LIMIT" in name]
    assert ("LD_AUDIT" in env) == bool(container.responses[GPU].mounts)
    return env["HSA_CU_MASK"], limits, "LD_AUDIT" in env


def test_worked_examples(scene, state, root):
    scene.start()

    def run(allocation, *kinds):
        pod = scene.run(allocation, *kinds)
        annotations = scene.annotations(pod)
        assert (annotations[hami.PHASE], scene.lock()) == ("success", None)
        assert annotations[hami.TO_ALLOCATE] == ";" * allocation.count(";")
        assert annotations[hami.ALLOCATED] == spelt(allocation)
        return pod

    def end(*pods):
        scene.end(*pods)
        state(lambda found: not {g.pod_uid for g in found.grants.grants} & {p.uid for p in pods})

    whole, both = run("A,294896,256:;"), run("P,0,12:R,16304,64:;")
    assert whole.main.device_nodes == ["/dev/kfd", "/dev/dri/card0", "/dev/dri/renderD128"]
    assert whole.main.env == {
        "ROCR_VISIBLE_DEVICES": ROCR["A"],
        "HIP_VISIBLE_DEVICES": "0",
        "HSA_CU_MASK": "0:0-255",
    }
    assert both.main.env["ROCR_VISIBLE_DEVICES"] == f"1,{ROCR['R']}"
    assert (got(both.main), scene.cus(both), scene.cus(whole)) == (
        ("0:0-11;1:0-63", [], False),
        {},
        {},
    )
    end(whole, both)

    quarter = scene.bind("A,4096,64:;")
    with scene.node.changing() as machine:
        machine.part(cgroups.Cgroups).dmem = True
        machine.part(cgroups.Cgroups).pods[quarter.uid] = "BestEffort"
    scene.admit(quarter)
    assert (got(quarter.main), scene.cus(quarter)) == (("0:0-63", ["4096m"], True), {"A": "0-63"})
    assert cgroups.caps(scene.node.machine, root, quarter.uid) == {BDFS["A"]: 4294967296}

    two = run("A,8192,128:B,8192,128:;")
    assert two.main.env["ROCR_VISIBLE_DEVICES"] == f"{ROCR['A']},{ROCR['B']}"
    assert two.main.env["HIP_VISIBLE_DEVICES"] == "0,1"
    assert got(two.main) == ("0:64-191;1:0-127", ["8192m", "8192m"], True)
    assert scene.annotations(two)[hami.CUS] == f'{{"{IDS["B"]}":"0-127","{IDS["A"]}":"64-191"}}'
    end(quarter, two)

    low, gap, high = run("A,1,10:;"), run("A,1,10:;"), run("A,1,44:;")
    end(gap)
    split = run("A,1024,25:;")
    assert got(split.main) == ("0:10-19,64-78", ["1024m"], True)
    assert scene.cus(split) == {"A": "10-19,64-78"}
    end(low, high, split)

    several = run(";A,2048,25:;A,4096,51:;", "init", "app", "app")
    assert [got(container) for container in several.containers[1:]] == [
        ("0:0-24", ["2048m"], True),
        ("0:25-75", ["4096m"], True),
    ]
    steps = [
        o["metadata"]["annotations"]
        for _, k, o in scene.api.objects.history
        if k[2] == several.name
    ]
    assert (steps[1][hami.TO_ALLOCATE], steps[1][hami.PHASE]) == (
        spelt(";;A,4096,51:;"),
        "allocating",
    )
    assert scene.cus(several) == {"A": "0-75"}

    assert [got(run("R,2048,3:;").main)[0] for _ in range(2)] == ["0:0-3", "0:4-7"]

    memory_only = run("B,4096,256:;")
    assert got(memory_only.main) == ("0:0-255", ["4096m"], True)
    assert scene.cus(memory_only) == {"B": "0-255"}
    end(several, memory_only)

    with_init = run("B,4096,153:;B,4096,153:;", "init", "app")
    assert [got(container)[0] for container in with_init.containers] == ["0:0-152"] * 2
    assert scene.cus(with_init) == {"B": "0-152"}

    patches = scene.api.requests.count(("patch", "pods"))
    plain = scene.run(None, ids=[f"{BDFS['A']}#7"])
    assert plain.main.env == whole.main.env
    assert scene.api.requests.count(("patch", "pods")) == patches


def test_devices_follow_hamis_choice_and_a_failure_releases_only_its_own_lock(scene, state):
    scene.start("--mode=hami", "-device_memory_scaling=2", "-hip_log_level=3")
    pod = scene.run("B,4096,64:;", ids=[f"{BDFS['A']}#3"])
    assert pod.main.device_nodes[-1] == "/dev/dri/renderD136"
    assert (pod.main.env["HIP_OVERSUBSCRIBE"], pod.main.env["LIBHIP_LOG_LEVEL"]) == ("true", "3")
    pid = scene.node.start_process({(BDFS["B"], 0): 1}, pod_uid=pod.uid, container="c0")
    (grant,) = state(lambda s: [list(g.pids) for g in s.grants.grants] == [[pid]]).grants.grants
    assert [(s.bdf, s.vram_limit_bytes) for s in grant.shares] == [(BDFS["B"], 4096 << 20)]

    small = {"amd.com/gpucores": 10, "amd.com/gpumem": 1000}
    for allocation, forged, limits, message in (
        ("A,many,64:;", None, {}, "is malformed"),
        ("A,-1,64:;", None, {}, "is malformed"),
        ("nowhere,t,1,1:;", None, {}, "'nowhere' is not registered"),
        ("A,1,8:A,1,8:;", None, {}, "twice"),
        ("B,0,0:;", None, {}, f"no room left beside pod default/{pod.name}"),
        ("A,1,8:;A,1,8:A,1,8:;", None, {}, "c1 of .* twice"),
        ("A,1,8:;", {hami.TO_ALLOCATE: spelt("A,9,64:;")}, {}, "differs from"),
        ("A,1,8:;", dict.fromkeys([hami.TO_ALLOCATE, hami.ALLOCATED], ";"), {}, "has no device"),
        ("A,1,8:;", {hami.TO_ALLOCATE: None, hami.ALLOCATED: "a,t,1,1:b,t,1,1:;"}, {}, "has 2 dev"),
        ("A,1,8:;", {hami.TO_ALLOCATE: ";" * 70000}, {}, "limit of 64 KiB"),
        ("A,1000,26:;", None, small, "more than its"),
        ("A,1001,25:;", None, small, "more than its"),
    ):
        bad = scene.bind(allocation, limits=limits)
        scene.patch(bad, forged or {})
        with pytest.raises(Rejected, match=message):
            scene.admit(bad)
        assert (scene.annotations(bad)[hami.PHASE], scene.lock()) == ("failed", None)

    next_in_line = scene.bind("A,1000,25:;", limits=small)
    with pytest.raises(Rejected, match="malformed"):
        scene.run("A,x,y:;", locked=False)
    assert scene.lock().endswith(next_in_line.name)
    assert got(scene.admit(next_in_line).main)[0] == "0:0-24"


def test_annotations_neither_free_nor_take_cus(scene):
    scene.start()
    liar = scene.run("A,4096,64:;")
    for text in ("{}", "not json", json.dumps({IDS["A"]: "0-255", "gone": "0"})):
        scene.patch(liar, {hami.CUS: text, hami.ALLOCATED: "junk,;"})
        scene.run("A,1,8:;")
    assert [got(pod.main)[0] for pod in scene.kubelet.pods.values()][1:] == [
        "0:64-71",
        "0:72-79",
        "0:80-87",
    ]
    assert got(scene.run("A,1,0:;", locked=False).main)[0] == "0:88-255"
    (event,) = until(lambda: scene.api.events("AMDGPUSliceTrimmed"))
    assert "gets 168 CUs" in event["message"]
    until_equal(scene.healthy, "BRP")


def test_a_pod_of_another_scheduler_gets_a_gpu_that_nobody_has_or_is_promised(scene):
    scene.start()
    scene.run("R,1024,8:;")
    promised = scene.bind("A,1024,8:;")
    plain = scene.run(None, ids=[f"{BDFS['A']}#0"])
    assert plain.main.env["ROCR_VISIBLE_DEVICES"] == ROCR["B"]
    static = Pod(
        "static", [Container("i", {GPU: 1}, "init"), Container("c", {GPU: 1})], uid="f" * 32
    )
    scene.kubelet.admit_pod(static)
    assert [got(container)[0] for container in static.containers] == ["0:0-11"] * 2
    until_equal(scene.healthy, "AR")
    with pytest.raises(Rejected, match=r"did not place it.* 0 are free"):
        scene.run(None)

    assert scene.lock().endswith(promised.name)
    assert scene.annotations(promised)[hami.TO_ALLOCATE] == spelt("A,1024,8:;")
    assert got(scene.admit(promised).main)[0] == "0:0-7"
    scene.end(plain)
    until_equal(scene.healthy, "ABR")
    assert scene.api.events() == []


def test_what_the_scheduler_gives_away_again_is_admitted_at_once(scene):
    scene.start()
    scene.end(scene.run("A,294896,256:;"))
    warm = scene.run("A,290000,256:;A,1024,64:;A,1024,64:;", "init", "sidecar", "app")
    assert [got(c)[0] for c in warm.containers] == ["0:0-255", "0:0-63", "0:64-127"]
    with pytest.raises(Rejected, match="no room"):
        scene.run("A,8192,128:;")
    done = [{"name": name, "state": {"terminated": {"exitCode": 0}}} for name in ("c0", "c1")]
    scene.patch(warm, status={"initContainerStatuses": done})
    older = scene.bind("AMDGPU-3,t,8192,64:;AMDGPU-3,t,8192,64:;", locked=False)
    scene.patch(older, {hami.TO_ALLOCATE: None})
    assert [got(c)[:2] for c in scene.admit(older).containers] == [
        ("0:128-191", ["8192m"]),
        ("0:192-255", ["8192m"]),
    ]
    assert hami.TO_ALLOCATE not in scene.annotations(older)


def test_an_init_container_that_runs_again_keeps_off_the_cus_given_away(scene, root):
    def pinned(container):
        limits = root / container.responses[GPU].mounts[1].host_path.lstrip("/")
        return dict(line.split("=") for line in limits.read_text().split())["HSA_CU_MASK"]

    scene.start()
    warm = scene.run("A,8192,256:;A,1024,64:;", "init", "app")
    done = [{"name": "c0", "state": {"terminated": {"exitCode": 0}}}]
    scene.patch(warm, status={"initContainerStatuses": done})
    later = scene.run("A,1024,128:;A,1024,128:;", "init", "app")
    assert [pinned(c) for c in warm.containers] == ["0:0-255", "0:0-63"]
    assert [pinned(c) for c in later.containers] == ["0:64-191"] * 2
    scene.kubelet.start_containers(warm)
    assert [pinned(c) for c in warm.containers] == ["0:0-63,192-255", "0:0-63"]


@pytest.mark.parametrize("filling", ["A,1024,256:;", "A,294896,8:;"], ids=["cus", "vram"])
def test_a_full_gpu_on_which_the_scheduler_sees_room_costs_one_pod(scene, filling):
    scene.start()
    liar, _ = scene.run(filling), scene.run("B,1,8:;")
    scene.patch(liar, {hami.ALLOCATED: spelt("A,1,1:;")})
    for allocation in ("B,0,0:;", "A,1024,8:;"):
        with pytest.raises(Rejected, match="no room"):
            scene.run(allocation)
    until_equal(scene.healthy, "BRP")
    scene.end(liar)
    until_equal(scene.healthy, "ABRP")


def test_slices_of_hamis_own_plugin_are_adopted_and_outlast_a_change_of_mode(
    scene, first_list, root
):
    env = {"HSA_CU_MASK": "0:0-9,20-63", "HIP_DEVICE_MEMORY_LIMIT_0": "4096m"}
    for at, devices in enumerate(
        (
            {"devices": [{"host_path": "/dev/dri/renderD128"}]},
            {"cdi_devices": [{"name": f"{GPU}=card8"}]},
        )
    ):
        pod = scene.bind("A,4096,54:;", ids=[f"{BDFS['P']}#{at}"], locked=False)
        pod.main.responses[GPU] = deviceplugin_pb2.ContainerAllocateResponse(envs=env, **devices)
        scene.kubelet.pods[f"default/{pod.name}"] = pod
        env.pop("HIP_DEVICE_MEMORY_LIMIT_0", None)  # the second is capped by dmem alone
    scene.kubelet._write_checkpoint()
    scene.start("-report_node_capacity", env={"OPERATING_MODE": "cu"})
    assert got(scene.run("A,1,25:B,1,12:;").main)[0] == "0:10-19,64-78;1:10-19,64-65"
    scene.kubelet.start_containers(pod)

    streams.grants_file(Host(root)).write_text("[]")
    scene.start("--mode=hami", "-split_count=4", "-report_node_capacity")
    assert got(scene.run("A,1,8:;").main)[0] == "0:79-86"
    until_equal(scene.healthy, "ABRP")
    until(lambda: scene.api.node()["status"].get("capacity"))

    scene.start("--slices=2")
    assert {id.rpartition("-of")[0] for id in first_list(f"{GPU}-slice")} == {
        *(f"{BDFS[letter]}-slice-2" for letter in "ARP"),
        *(f"{BDFS[letter]}-slice-1" for letter in "RP"),
    }
    until(lambda: not (Host(root).state_dir / "hami.json").exists())
    assert (hami.registered(scene.api), scene.api.node()["status"]["capacity"]) == ([], {})

    sliced = scene.kubelet.admit("sliced", {f"{GPU}-slice": 2})
    assert sliced.main.env["ROCR_VISIBLE_DEVICES"] == ROCR["R"]
    scene.start()
    until_equal(scene.healthy, "ABP")
    with pytest.raises(Rejected, match="no room"):
        scene.run("R,1,2:;")


def test_registration_follows_health_and_mode_and_writes_only_changes(scene, first_list, root):
    api, reason = scene.api, verdicts_pb2.Reason(message="ECC error")
    verdict = verdicts_pb2.Verdict(bdf=BDFS["B"], unhealthy=True, reasons=[reason])
    store.write_message(streams.verdicts_file(Host(root)), verdicts_pb2.Verdicts(gpus=[verdict]))
    scene.start("--mode=hami", "-report_node_capacity", "-exclude_gpus=c5:00.0")
    until_equal(scene.healthy, "AR")
    assert scene.kubelet.allocatable() == {GPU: 12}
    capacity = {"amd.com/gpumem": "311200", "amd.com/gpucores": "320"}
    until_equal(lambda: api.node()["status"], {"capacity": capacity, "allocatable": capacity})
    until(lambda: api.labels().get("amd.com/gpu.sharing") == "hami")
    with pytest.raises(Rejected, match="is unhealthy: ECC error"):
        scene.run("B,1,8:;")
    pod = scene.run("A,1,8:;")

    api.objects.patch(api.node_key, {"metadata": {"annotations": {hami.REGISTER: None}}})
    until_equal(scene.healthy, "AR")
    scene.node.unplug(BDFS["R"])
    until_equal(scene.healthy, "A")
    scene.node.plug(BDFS["R"])
    until_equal(scene.healthy, "AR")
    override = {"hami.io/amd-operating-mode": "partition"}
    api.objects.patch(api.node_key, {"metadata": {"annotations": override}})
    until_equal(lambda: [e.get("mode") for e in hami.registered(api)], ["spx", "spx", None])
    reasons = ["AMDGPUMissing", "AMDGPURecovered", "AMDGPUModeChangedInUse"]
    until_equal(lambda: [event["reason"] for event in api.events()], reasons)
    assert f"pod default/{pod.name}" in api.events()[-1]["message"]
    assert api.events()[0]["source"]["component"] == "amd-device-plugin"
    until_equal(lambda: api.node()["status"]["capacity"], capacity)
    until_equal(lambda: api.labels()["amd.com/gpu.count"], "3")

    writes = len(api.writes())
    scene.start("--mode=hami", "-exclude_gpus=c5:00.0")
    assert first_list(GPU)[0] == f"{BDFS['A']}#spx"
    until_equal(lambda: api.node()["status"], {"capacity": {}, "allocatable": {}})
    assert api.writes()[writes:] == [("patch", "nodes/status")]


def test_an_api_server_that_is_down_costs_one_pod_and_no_lock(scene):
    scene.start("--mode=hami", "--allocate-timeout=5")
    until_equal(scene.healthy, "ABRP")
    scene.run("A,1,8:;")
    unlucky = scene.bind("A,1,8:;")
    scene.api.down = True
    with pytest.raises(Rejected, match="no answer from the API server"):
        scene.admit(unlucky)
    scene.api.down = False
    until(lambda: not scene.lock(), "the lock's release")
    assert got(scene.run("A,1,8:;").main)[0] == "0:8-15"


def test_allocate_outlasts_a_short_outage_but_not_a_server_that_hangs(scene):
    scene.start("--mode=hami", "--allocate-timeout=5")
    until_equal(scene.healthy, "ABRP")
    answer, errors, over = scene.api.answer, [503, 429, 500], threading.Event()

    def flaky(*request):
        if errors:
            raise Refused(errors.pop(), "not now")
        return answer(*request)

    def hang_on_patch(method, url, *rest):
        if method == "PATCH" and "/pods/" in url:
            over.wait(120)
        return answer(method, url, *rest)

    scene.api.answer = flaky
    assert got(scene.run("A,1,8:;").main)[0] == "0:0-7"
    assert not errors
    scene.api.answer = hang_on_patch
    with pytest.raises(Rejected, match="cannot patch pods: no answer"):
        scene.run("A,1,8:;")
    over.set()
    assert scene.lock() is None
    assert got(scene.run("A,1,8:;").main)[0] == "0:8-15"


class Partitioner(holds_pb2_grpc.PartitionerServiceServicer):
    def __init__(self, boot_id):
        hold = holds_pb2.Hold(id="h1", bdf=BDFS["A"], reason="to CPX", expires=holds.now() + 3600)
        self.holds = holds_pb2.Holds(boot_id=boot_id, holds=[hold])

    def WatchHolds(self, request, context):
        yield holds_pb2.WatchHoldsResponse(holds=self.holds)


def test_a_hold_during_an_allocate_refuses_it_and_is_confirmed_only_afterwards(scene, state, root):
    scene.start()
    until_equal(scene.healthy, "ABRP")
    patching, go_on, answer = threading.Event(), threading.Event(), scene.api.answer

    def slow_answer(method, url, *rest):
        if method == "PATCH" and "/pods/" in url:
            patching.set()
            go_on.wait(60)
        return answer(method, url, *rest)

    scene.api.answer = slow_answer
    with ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(3))
        stack.callback(go_on.set)
        pod = scene.bind("A,1,8:;")
        admission = pool.submit(scene.admit, pod)
        assert patching.wait(60)
        server = grpc.server(pool)
        partitioner = Partitioner(scene.node.machine.boot_id)
        holds_pb2_grpc.add_PartitionerServiceServicer_to_server(partitioner, server)
        name = stack.enter_context(sockets.reachable(Host(root).socket("partitioner")))
        server.add_insecure_port(f"unix:{name}")
        server.start()
        stack.callback(lambda: server.stop(None).wait())

        until_equal(scene.healthy, "BRP")
        time.sleep(0.5)  # time for a wrong confirmation to show
        assert not state().confirmed_holds
        go_on.set()
        with pytest.raises(Rejected, match="is held: to CPX"):
            admission.result()
    assert not state(lambda found: found.confirmed_holds == ["h1"]).grants.grants
    assert (scene.annotations(pod)[hami.PHASE], scene.lock()) == ("failed", None)
    scene.node.unplug(BDFS["R"])  # events are posted in order, so the hold's would come first
    assert [event["reason"] for event in until(scene.api.events)] == ["AMDGPUMissing"]
