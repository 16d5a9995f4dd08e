"""Changes of the compute mode, against the simulated driver."""

import asyncio
import errno
import fcntl
import json
import os
from contextlib import AsyncExitStack

import pytest

from amdcore.kube import Api
from amdgpu_partitioner import status
from amdgpu_partitioner.partitioner import embedded
from amdgpu_partitioner.settings import PartitionerSettings
from amdsim import partitioning
from amdsim.node import load
from amdsim.partitioning import Driver, Partitioning
from amdsim.simulation import simulate
from amdsim.waiting import until, until_equal

SPX, CPX = "SPX/NPS1", "CPX/NPS1"
both_drivers = pytest.mark.parametrize("fuse", [False, True], ids=["plain", "fuse"])


def write_profiles(path, **computes):
    named = {
        name: {"profiles": [{"computePartition": compute, "memoryPartition": "NPS1"}]}
        for name, compute in computes.items()
    }
    path.write_text(json.dumps({"gpu-config-profiles": named}))
    return path


def test_skips_and_a_remainder_then_the_same_request_again(bench, request):
    profiles = request.config.rootpath / "testdata/profiles/config.json"
    env = {"POD_NAME": "agent-x", "POD_NAMESPACE": "gpu"}
    b = bench("mi300x").start(profiles=profiles, env=env)
    b.ask("spare-two")
    b.reaches("success")
    assert " ".join(mode[:3] for mode in b.modes()) == "DPX SPX DPX CPX CPX SPX CPX CPX"
    assert b.api.labels()[status.STATE_LABEL] == "success"
    (event,) = b.api.events()
    assert (event["reason"], event["type"]) == (status.PARTITIONED, "Normal")
    assert event["involvedObject"]["name"] == "agent-x"
    assert event["metadata"]["namespace"] == "gpu"
    assert event["source"] == {"component": "amd-device-config-manager", "host": "node-1"}
    message = json.loads(event["message"])
    assert (message["SelectedProfile"], message["FinalStatus"]) == ("spare-two", "Success")
    assert [gpu["GpuID"] for gpu in message["GPUStatus"]] == [0, 2, 3, 4, 6, 7]
    assert message["GPUStatus"][0]["PartitionType"] == "DPX-NPS1"
    assert {gpu["Status"] for gpu in message["GPUStatus"]} == {"Success"}

    assert status.answer(b.api.annotations(), "spare-two", "2") is None
    b.ask("spare-two")
    assert b.reaches("success").reason == status.UNCHANGED
    assert status.answer(b.api.annotations(), "spare-two", "2").state == "success"
    assert [event["type"] for event in b.api.events(status.UNCHANGED)] == ["Warning"]
    assert (len(b.writes), b.held()) == (6, [])


def test_a_busy_gpu_stops_no_other_and_fails_only_when_the_window_ends(bench):
    b = bench(fuse=True).start()
    pid = b.occupy(0)
    b.ask("split")
    b.reaches("in-progress", f"GPU 0 (0000:05:00.0): waiting for process {pid}")
    until_equal(b.held, [0])
    assert (b.modes(), len(b.writes), b.api.events()) == ([SPX, CPX], 1, [])

    b.skew += 60
    b.reaches("in-progress", f"busy (EBUSY); held by process {pid}")
    before = len(b.api.writes())
    b.skew += 28 * 60
    until(lambda: b.writes.count(("0000:05:00.0", "CPX", errno.EBUSY)) > 2, "more tries")
    assert b.api.labels()[status.STATE_LABEL] == "in-progress"
    assert len(b.api.writes()) == before
    (retrying,) = b.events(status.RETRYING)
    assert retrying["FinalStatus"] == "Partition failed, retrying."
    assert f"process {pid}" in retrying["Reason"]

    b.skew += 60
    assert b.reaches("failure", "gave up after 1800 s").reason == status.FAILED
    (failure,) = b.events(status.FAILED)
    assert [gpu["Status"] for gpu in failure["GPUStatus"]] == ["Failure", "Success"]
    assert (b.modes(), b.held()) == ([SPX, CPX], [])

    b.node.end_process(pid)
    b.ask("split")
    b.reaches("success")


def test_a_restart_extends_no_window_and_repeats_no_warning(bench):
    b = bench().start("--partition-idle-wait=0")
    b.occupy(0)
    b.ask("split")
    b.reaches("in-progress", "held by process")
    b.stop()
    b.skew += 29 * 60
    b.start("--partition-idle-wait=0").works_on()
    assert b.held() == [0]
    b.skew += 60
    b.reaches("failure")
    assert len(b.events(status.RETRYING)) == 1


@both_drivers
def test_a_holder_that_the_driver_does_not_list_is_outwaited(bench, fuse):
    b = bench(fuse=fuse).start("--partition-retry-interval=0.2")
    state = b.node.gpu(1).part(Partitioning)
    state.held_unseen = True
    b.ask("split")
    b.reaches("in-progress", "lists no process on it")
    state.held_unseen = False
    b.reaches("success")
    assert b.modes() == [CPX, CPX]


@pytest.mark.parametrize(("flags", "held"), [((), [1]), (("--partition-drain-all",), [0, 1])])
def test_an_older_driver_is_blocked_by_a_process_on_another_gpu(bench, flags, held):
    b = bench(fuse=True, kernel="6.12").start(*flags)
    pid = b.occupy(0)
    b.ask("second-only")
    b.reaches("in-progress", f"lets any KFD process block every GPU; held by process {pid}")
    b.works_on()
    assert b.held() == held
    b.node.end_process(pid)
    b.reaches("success")
    assert (b.modes(), b.held()) == ([SPX, CPX], [])


def test_eperm_is_retried_and_einval_is_not(bench):
    b = bench(fuse=True).start()
    state = b.node.gpu(1).part(Partitioning)
    state.fail_next = errno.EPERM
    b.ask("second-only")
    b.reaches("success")
    state.fail_next = errno.EINVAL
    b.ask("whole")
    b.reaches("failure", "EINVAL")
    assert [number for _, _, number in b.writes] == [errno.EPERM, 0, errno.EINVAL]
    assert b.held() == []


@both_drivers
def test_a_gpu_that_does_not_come_back_stays_withdrawn(bench, fuse):
    b = bench(fuse=fuse).start(*(() if fuse else ["--partition-readback=2"]))
    b.node.gpu(1).part(Partitioning).fail_next = errno.EIO
    b.ask("second-only")
    b.reaches("failure", "it stays withdrawn")
    b.stop()
    b.api.label({status.PROFILE_LABEL: None})
    b.start()
    until(lambda: b.partitioner.status.value, "a pass")
    assert b.held() == [1]
    b.node.unload_driver()
    until_equal(b.held, [])


def test_partitions_that_kfd_leaves_out_are_no_success(bench):
    b = bench().start("--partition-readback=2")
    b.node.gpu(1).kfd_limit = 7
    b.ask("second-only")
    b.reaches("failure", "KFD lists 7 of 8 partitions")
    assert b.held() == []
    with b.node.changing() as machine:
        b.node.gpu(1).kfd_limit = None
        machine.relist(b.node.gpu(1))
    b.reaches("success")


def test_a_new_request_replaces_one_that_waits(bench):
    b = bench().start()
    b.occupy(0)
    b.ask("halves")
    until_equal(b.modes, [SPX, "DPX/NPS1"])
    b.ask("second-only")
    b.reaches("success")
    assert (b.modes(), b.held()) == ([SPX, CPX], [])


def test_removing_the_label_lets_a_run_finish_and_ends_the_watch_for_drift(bench):
    b = bench().start()
    pid = b.occupy(1)
    b.ask("second-only")
    b.reaches("in-progress", "process")
    b.api.label({status.PROFILE_LABEL: None})
    until(lambda: not b.partitioner.parts.journal.record.governed, "the label to go")
    b.node.end_process(pid)
    b.reaches("success")
    b.node.set_mode(1, "DPX")
    until(lambda: not b.partitioner.parts.leases.stated.value.layout, "the layout to be dropped")
    assert b.modes() == [SPX, "DPX/NPS1"]
    b.api.label({status.STATE_LABEL: None})
    until(lambda: not b.partitioner.parts.node.metadata.value["labels"], "the labels to go")
    before = len(b.api.writes())
    b.ask("typo")
    b.reaches("failure")
    assert b.api.writes()[before:] == [("create", "events"), ("patch", "nodes")]


def test_drift_is_corrected_and_a_restart_writes_nothing(bench):
    b = bench().start()
    b.ask("split")
    b.reaches("success")
    b.node.set_mode(0, "QPX")
    until(lambda: len(b.events(status.PARTITIONED)) == 2, "the correction")
    b.reaches("success")
    assert b.modes() == [CPX, CPX]
    b.stop()
    before = len(b.api.writes())
    b.start()
    until(lambda: b.partitioner.status.value, "a pass")
    b.ask("whole-typo")
    b.reaches("failure")
    assert b.api.writes()[before:] == [("create", "events"), ("patch", "nodes")]


def test_indexes_do_not_slide_when_a_gpu_falls_off_the_bus(bench, ctl):
    b = bench("gpus: [{model: mi300x, at: [05, 27, 47]}]").start()
    b.ask("second-only")
    b.reaches("success")
    b.node.unplug(1)
    b.node.unplug(0)
    b.node.plug(1)
    b.node.set_mode(2, "SPX")
    b.reaches("failure", "0000:05:00.0 is missing")
    writes = len(b.writes)
    b.stop()
    b.start().ask("second-only")
    b.reaches("failure", "0000:05:00.0 is missing")
    assert len(b.writes) == writes
    assert ctl("partition", "forget").stdout == "Forgot 0000:05:00.0.\n"
    b.reaches("success", "GPU 0 (0000:27:00.0): skipped")


def test_a_request_waits_for_the_driver(bench):
    b = bench()
    b.node.unload_driver()
    b.start().ask("second-only")
    b.reaches("in-progress", "driver is not loaded")
    b.node.plug(1)
    b.reaches("in-progress", "has not claimed 0000:05:00.0")
    b.node.plug(0)
    b.reaches("success")
    assert b.modes() == [SPX, CPX]


def test_the_file_is_followed_and_a_broken_one_changes_nothing(bench, tmp_path):
    directory = tmp_path / "mount"
    directory.mkdir()
    b = bench().start(profiles=directory / "config.json")
    b.ask("p")
    assert b.reaches("failure").reason == status.NO_FILE

    def swap(name, **computes):
        """As the kubelet updates a ConfigMap."""
        (directory / name).mkdir()
        write_profiles(directory / name / "config.json", **computes)
        (directory / "..new").symlink_to(name)
        os.rename(directory / "..new", directory / "..data")

    swap("..1", p="DPX")
    (directory / "config.json").symlink_to("..data/config.json")
    first = b.reaches("success", "DPX")
    swap("..2", p="nonsense")
    assert b.reaches("failure", "profile 'p'").reason == status.BAD_PROFILE
    assert b.events(status.BAD_PROFILE)[0]["GPUStatus"] is None
    assert b.modes() == ["DPX/NPS1"] * 2
    swap("..3", p="QPX")
    assert b.reaches("success", "QPX").digest != first.digest


def test_hami_sets_every_gpu_that_can_be_and_keeps_the_memory_mode(bench):
    gpus = "gpus: [{model: mi300x, at: [05], compute: CPX, memory: NPS4}, {model: mi210, at: [27]}]"
    b = bench(gpus).start(env={"OPERATING_MODE": "partition", "COMPUTE_PARTITION": "qpx"})
    assert b.reaches("success", "has no partitions").source == "hami"
    assert b.modes()[0] == "QPX/NPS4"


def test_an_unprivileged_partitioner_says_so(bench):
    b = bench(fuse=True)
    with b.node.changing() as machine:
        machine.part(Driver).kfd_refused = True
    b.start().ask("split")
    assert b.reaches("failure", "run this container privileged").reason == status.NO_GPU
    assert b.writes == []


def test_the_outcome_reaches_an_api_server_that_was_away(bench):
    b = bench().start()
    pid = b.occupy(1)
    b.ask("second-only")
    b.reaches("in-progress", "process")
    b.api.down = True
    b.node.end_process(pid)
    until(lambda: b.partitioner.status.value.state == "success", "the change")
    b.api.down = False
    b.reaches("success")
    until(lambda: b.events(status.PARTITIONED), "the event")


def test_damaged_state_files_are_set_aside(bench, root):
    directory = root / "var/lib/amdgpu-k8s"
    directory.mkdir(parents=True)
    (directory / "holds.json").write_text("{")
    (directory / "partition.json").write_text('{"version": 1, "data": {"deadline": []}}')
    b = bench().start()
    b.ask("split")
    b.reaches("success")
    assert len(list(directory.glob("*.damaged-*"))) == 2


def test_a_plugin_that_has_run_and_is_silent_blocks_the_write(bench, root):
    (root / "var/lib/amdgpu-k8s").mkdir(parents=True)
    (root / "var/lib/amdgpu-k8s/grants.json").write_text("")
    b = bench().start()
    b.ask("split")
    b.reaches("in-progress", "--partition-without-plugin")
    b.skew += 1800
    b.reaches("failure", "does not answer")
    assert b.writes == []
    b.stop()
    b.start("--partition-without-plugin").ask("split")
    b.reaches("success")


def test_a_reload_brings_back_a_gpu_that_was_lost_to_a_change(bench):
    b = bench(fuse=True).start()
    b.node.gpu(1).part(Partitioning).fail_next = errno.EIO
    b.ask("second-only")
    b.reaches("failure", "EIO")
    with b.node.changing() as machine:
        partitioning.reload(machine)
    b.reaches("success")
    assert (b.modes(), b.held()) == ([SPX, CPX], [])


def test_a_gpu_in_reset_is_waited_for_before_anything_is_judged(bench):
    b = bench(fuse=True)
    state = b.node.gpu(0).part(Partitioning)
    state.resetting = True
    b.start().ask("split")
    b.reaches("in-progress", "GPU 0 (0000:05:00.0) does not report its modes")
    state.resetting = False
    b.reaches("success")


def test_no_write_is_made_while_another_holds_the_drivers_lock(bench, root):
    b = bench().start()
    with (root / "run/amdgpu-k8s/driver.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        b.ask("split")
        b.reaches("in-progress", "another change of the driver")
        assert b.writes == []
    b.reaches("success")


def test_one_process_can_run_the_partitioners_of_many_nodes(api, tmp_path):
    names = [f"gpu-{number}" for number in range(4)]

    def states():
        nodes = [api.objects.get(("nodes", "", name))["metadata"] for name in names]
        return [node["labels"].get(status.STATE_LABEL) for node in nodes]

    async def main():
        async with AsyncExitStack() as stack:
            for name in names:
                labels = {status.PROFILE_LABEL: "absent" if name == "gpu-2" else "qpx_nps1_all"}
                api.objects.create("nodes", "", {"metadata": {"name": name, "labels": labels}})
                machine = load("mi300x-pair")
                stack.enter_context(simulate(machine, tmp_path / name, kubelet=False))
                chosen = PartitionerSettings(host_root=tmp_path / name, node_name=name)
                partitioner = await stack.enter_async_context(embedded(chosen, Api(api.kubeconfig)))
                stack.callback(asyncio.create_task(partitioner.run()).cancel)
            await asyncio.to_thread(
                until_equal, states, ["success", "success", "failure", "success"]
            )

    asyncio.run(main())
