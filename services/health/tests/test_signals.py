"""Each signal, from the driver's files to the verdict."""

import errno
import threading
from pathlib import Path

import pytest

from amdcore import store, streams
from amdcore.driver import ras, sysfs
from amdcore.proto import holds_pb2
from amdgpu_health import probes
from amdsim.files.telemetry import Sensors
from amdsim.waiting import until

OLD_DRIVER = 'kernel: "6.12"\ngpus: [{model: mi300x, at: [05, 85], hive: a}]'
LATCHING = {
    "ecc 0": "ecc",
    "ecc 0 1 pcie_bif": "ecc",
    "ras-event 0 fatal": "fatal-event",
    "ras-event 0 poison-creation": "poison",
    "ras-event 0 poison-consumption": "poison",
    "bad-page 0 failed": "bad-pages",
    "aer 0": "aer",
}
PASSING = [
    ("xgmi 0 3 down", "xgmi 0 3 up", "xgmi", 3),
    ("temperature 0 104", "temperature 0 60", "temperature", 30),
    ("reset 0", "reset 0 off", "reset", 60),
]


@pytest.mark.parametrize(("fault", "code"), LATCHING.items())
def test_a_hardware_fault_latches_until_it_is_acknowledged(bench, fault, code):
    b = bench()
    b.do(fault)
    assert (b.look(), b.codes(1)) == ([code], [])
    first = b.verdict().reasons[0]
    assert (b.verdict().unhealthy, first.latched) == (True, True)
    b.node.reboot()
    b.restart()
    b.look()
    assert b.look(3600) == [code]
    assert b.verdict().reasons[0] == first
    b.ack()
    b.restart()
    assert b.look() == []
    b.do(fault)
    assert b.look() == [code]
    assert b.events == ["AMDGPUUnhealthy", "AMDGPURecovered", "AMDGPUUnhealthy"]


@pytest.mark.parametrize("node", ["mi300x-pair", OLD_DRIVER], ids=["aca", "err_count"])
def test_ecc_is_held_against_each_blocks_threshold_above_its_baseline(bench, node):
    b = bench("--health-thresholds=ecc=1,ecc.umc=3", node=node, before=["ecc 0 3", "ecc 0 1 gfx"])
    assert b.look() == []
    b.do("ecc 0 1 gfx")
    assert b.look() == ["ecc"]
    assert b.verdict().reasons[0].message == "uncorrectable ECC errors: 2 gfx"
    b.ack()
    b.do("ecc 0 3")
    assert b.look() == []
    b.do("ecc 0 1")
    assert b.look() == ["ecc"]


def test_an_ack_covers_errors_that_no_poll_has_seen_yet(bench):
    b = bench(before=["ecc 0"])
    b.do("ecc 0 5")
    b.ack()
    assert b.look() == []


@pytest.mark.parametrize("how", ["reload", "reboot unseen"])
def test_a_baseline_does_not_hide_errors_after_the_counter_starts_again(bench, how):
    b = bench(before=["ecc 0"])
    b.ack()
    if how == "reload":
        b.node.unload_driver()
        b.node.load_driver()
        b.look()
    else:
        b.node.reboot()
    b.do("ecc 0")
    b.restart()
    assert b.codes() == ["ecc"]


def test_an_acknowledged_bad_page_stays_so_after_a_reboot(bench):
    b = bench(before=["bad-page 0 failed"])
    b.ack()
    b.node.reboot()
    b.restart()
    assert b.look() == []


def test_pages_retired_long_ago_are_no_fault(bench):
    assert bench(before=["bad-page 0 retired"] * 3 + ["bad-page 0 pending"]).look(3600) == []


@pytest.mark.parametrize(("bad", "good", "code", "delay"), PASSING)
def test_a_passing_fault_must_last_and_recovers_by_itself(bench, bad, good, code, delay):
    b = bench(before=[bad])
    assert b.look(delay - 1) == []
    assert b.look(1) == [code]
    b.do(good)
    assert [b.look(), b.look(9), b.look(1)] == [[code], [code], []]
    assert b.events == ["AMDGPUUnhealthy", "AMDGPURecovered"]


@pytest.mark.parametrize(("bad", "good", "code", "delay"), PASSING)
def test_one_bad_poll_changes_nothing_and_flapping_is_one_transition(bench, bad, good, code, delay):
    b = bench(before=[bad])
    b.do(good)
    b.look()
    b.look(100)
    assert b.events == []
    for action in [bad, good] * 9:
        b.do(action)
        b.look(5)
    assert (b.codes(), b.events) == ([code], ["AMDGPUUnhealthy"])


def test_an_ack_does_not_give_back_a_gpu_that_is_still_faulty(bench):
    b = bench(before=["xgmi 0 3"])
    b.look(3)
    assert b.ack().gpus[0].unhealthy
    assert b.events == ["AMDGPUUnhealthy"]


def test_a_fault_stands_while_its_signal_cannot_be_read(bench):
    b = bench(before=["xgmi 0 3"])
    b.look(3)
    with b.node.changing():
        b.node.gpu(0).files["gpu_metrics"] = None
    b.look()
    assert b.look(3600) == ["xgmi"]


def test_ras_counters_are_read_early_when_a_cheap_signal_moves(bench):
    b = bench()
    b.do("ecc 0")
    assert b.look(thorough=False) == []
    b.do("aer 0")
    assert sorted(b.look(thorough=False)) == ["aer", "ecc"]


def test_throttling_and_correctable_errors_only_warn(bench):
    b = bench(before=["ecc 0 40 umc ce"])
    for _ in range(2):
        with b.node.changing():
            b.node.gpu(0).part(Sensors).samples += 1000
            b.node.gpu(0).part(Sensors).throttled_samples += 800
        b.look(30)
    assert sorted(reason.message for reason in b.verdict().reasons) == [
        "correctable ECC errors: 40 umc",
        "throttled 80% of the time (socket_thermal)",
    ]
    assert not b.verdict().unhealthy
    assert b.events == ["AMDGPUWarning"] * 2


def test_a_rule_can_be_switched_off_or_changed(bench):
    faults = ["ecc 0", "aer 0", "ecc 1 1 umc ce"]
    b = bench("--health-rules=ecc=off,aer=warn,correctable=withdraw", before=faults)
    assert (b.codes(), b.verdict().unhealthy) == (["aer"], False)
    assert (b.codes(1), b.verdict(1).unhealthy) == (["correctable"], True)


@pytest.mark.parametrize("refusal", [errno.EPERM, errno.EBUSY])
def test_sensors_that_keep_refusing_are_a_reset_that_does_not_end(bench, monkeypatch, refusal):
    b, read = bench(), sysfs.read_bytes

    def refuse(path):
        if "05:00.0" in str(path) and str(path).endswith(("gpu_metrics", "_input")):
            raise OSError(refusal, "refused")
        return read(path)

    monkeypatch.setattr(sysfs, "read_bytes", refuse)
    assert [b.look(), b.look(60), b.codes(1)] == [[], ["reset"], []]


def test_a_hung_gpu_costs_one_thread_and_hides_no_other_fault(bench, monkeypatch):
    b = bench()
    monkeypatch.setattr(probes, "_PATIENCE", 0.05)
    threads = threading.active_count()
    b.do("hang 0")
    b.do("ecc 1")
    until(lambda: (b.look(30), b.codes(1)) == (["reset"], ["ecc"]))
    for _ in range(20):
        b.look()
    until(lambda: threading.active_count() <= threads + 1)
    b.do("hang 0 off")


def test_a_gpu_whose_ras_reads_are_slow_is_not_taken_for_hung(bench, monkeypatch):
    b, answer, read = bench(), threading.Semaphore(0), ras.read_ecc
    monkeypatch.setattr(probes, "_PATIENCE", 0.01)
    monkeypatch.setattr(ras, "read_ecc", lambda device: answer.acquire() and read(device))
    b.do("ecc 0")
    for _ in range(20):
        b.look(5)
        answer.release(2)
        until(lambda: all(read.done() for read in b.monitor._probes._readers.late.values()))
    answer.release(2)
    assert b.codes() == ["ecc"]


@pytest.fixture
def reads(monkeypatch):
    """The names of the files that are read."""
    names, read = [], sysfs.read_bytes
    monkeypatch.setattr(
        sysfs, "read_bytes", lambda path: names.append(Path(path).name) or read(path)
    )
    return names


def test_a_sleeping_gpu_is_healthy_and_its_sensors_are_not_touched(bench, reads):
    b = bench(node="gpus: [{model: rx7800xt, at: [05], suspended: true}]")
    reads.clear()
    assert [b.look(), b.look(3600)] == [[], []]
    assert set(reads) <= {"generation_id", "runtime_status"}


@pytest.mark.parametrize(("control", "times"), [("auto", 1), ("on", 3)])
def test_a_gpu_that_may_sleep_is_left_idle_long_enough(bench, reads, control, times):
    b = bench(node=f"gpus: [{{model: rx7800xt, at: [05], files: {{power/control: {control}}}}}]")
    b.look()
    b.look()
    assert reads.count("gpu_metrics") == times


@pytest.mark.parametrize("node", ["rdna", "apu", "virtual", "mi300a", "mixed"])
def test_absent_files_are_no_fault(bench, node):
    b = bench(node=node)
    b.look(3600)
    assert (len(b.monitor.verdicts.value.gpus), b.events) == (len(b.node.machine.gpus), [])


@pytest.mark.parametrize(
    ("how", "message"),
    [("unplug", "no longer on the PCI bus"), ("unbind", "amdgpu has not claimed")],
)
def test_a_gpu_that_goes_is_missing_until_it_is_back(bench, how, message):
    b = bench()
    getattr(b.node, how)(0)
    assert (b.look(), b.codes(1)) == (["missing"], [])
    assert message in b.verdict().reasons[0].message
    b.restart()
    b.node.plug(0)
    assert [b.look(), b.look(10)] == [["missing"], []]
    assert b.events == ["AMDGPUMissing", "AMDGPURecovered"]


def test_a_gpu_whose_drm_device_is_gone_is_missing(bench):
    b = bench()
    with b.node.changing() as machine:
        machine.files["sys/class/drm/renderD128"] = None
    assert b.look() == ["missing"]


def test_a_gpu_that_kfd_drops_is_missing_only_if_that_lasts(bench):
    b = bench()
    with b.node.changing() as machine:
        b.node.gpu(0).kfd_limit = 0
        machine.relist(b.node.gpu(0))
    assert [b.look(), b.look(3)] == [[], ["missing"]]


def test_a_driver_that_loads_late_in_a_boot_is_waited_for(bench):
    b = bench()
    b.node.reboot()
    b.node.unload_driver()
    b.restart()
    assert [b.look(119), b.look(1)] == [[], ["missing"]]


def test_an_ack_forgets_a_missing_gpu(bench):
    b = bench()
    b.node.unplug(0)
    b.look()
    assert b.ack().forgotten == ["0000:05:00.0"]
    assert [verdict.bdf for verdict in b.monitor.verdicts.value.gpus] == ["0000:85:00.0"]


def test_a_hold_mutes_absence_and_reset_only(bench):
    b = bench()
    held = [holds_pb2.Hold(id=g.bdf, bdf=g.bdf, expires=b.now + 500) for g in b.node.machine.gpus]
    stated = holds_pb2.Holds(boot_id=b.host.boot_id(), holds=held)
    store.write_message(streams.holds_file(b.host), stated)
    b.restart()
    b.node.unbind(0)
    b.do("reset 1")
    b.do("aer 1")
    b.look()
    assert (b.look(100), b.codes(1)) == ([], ["aer"])
    b.look(400)
    assert (b.look(60), sorted(b.codes(1))) == (["missing"], ["aer", "reset"])


def test_a_latch_follows_the_card_and_not_its_slot(bench):
    b = bench(before=["ecc 0"])
    first, second = b.node.machine.gpus
    faulty = first.serial

    def swap(*serials):
        with b.node.changing():
            first.serial, second.serial = serials
            b.node.reboot()
        b.restart()
        return b.codes(0), b.codes(1)

    assert swap(second.serial, faulty) == ([], ["ecc"])
    assert swap(1, 2) == ([], [])
    assert swap(faulty, 2) == (["ecc"], [])


def test_a_latch_stays_on_a_gpu_whose_serial_cannot_be_read(bench):
    b = bench(before=["ecc 0"])
    with b.node.changing():
        b.node.gpu(0).serial = 0
        b.node.reboot()
    b.restart()
    assert b.codes() == ["ecc"]


def test_a_fatal_event_is_latched_while_the_gpus_sensors_hang(bench, monkeypatch):
    b = bench()
    monkeypatch.setattr(probes, "_PATIENCE", 0.05)
    b.do("hang 0")
    try:
        b.look()
        b.do("ras-event 0 fatal")
        until(lambda: b.look(0) == ["fatal-event"])
    finally:
        b.do("hang 0 off")


def test_a_fatal_event_does_not_wait_for_the_ras_query_that_it_prompts(bench, monkeypatch):
    b, answer, read = bench(), threading.Event(), ras.read_ecc
    monkeypatch.setattr(probes, "_PATIENCE", 0.05)
    monkeypatch.setattr(ras, "read_ecc", lambda device: answer.wait() and read(device))
    b.do("ras-event 0 fatal")
    try:
        until(lambda: b.look(0, thorough=False) == ["fatal-event"])
    finally:
        answer.set()


@pytest.mark.parametrize(("recurs", "expected"), [(True, ["ecc"]), (False, [])])
def test_an_error_that_recurs_as_the_driver_loads_is_a_new_one(bench, recurs, expected):
    b = bench("--health-rules=missing=off", before=["ecc 0", "aer 0"])
    b.ack()
    b.node.unload_driver()
    b.run(b.monitor._follower.refresh())
    with b.node.changing():
        b.node.load_driver()
        b.do(f"ecc 0 {recurs:d}")
    assert b.look() == expected


def test_a_critical_limit_that_could_not_be_read_at_first_is_read_again(bench):
    b = bench(before=["temperature 0 104"])
    limit = b.node.root / b.node.gpu(0).directory / "hwmon/hwmon20/temp2_crit"
    limit.write_text("")
    b.restart()
    limit.write_text("100000\n")
    assert [b.look(), b.look(30)] == [[], ["temperature"]]
