"""Changes of the memory mode, with their reload and the host's systemd units."""

import json
import shutil
import subprocess
import threading
from contextlib import suppress

import pytest
from jeepney import HeaderFields, MessageType, new_error, new_method_return
from jeepney.bus_messages import message_bus
from jeepney.io.blocking import open_dbus_connection

from amdgpu_partitioner import status
from amdsim import partitioning
from amdsim.partitioning import Partitioning
from amdsim.waiting import until, until_equal

BUS = """<busconfig><listen>unix:path={}</listen><auth>EXTERNAL</auth><policy context="default">
<allow send_destination="*"/><allow receive_sender="*"/><allow own="*"/></policy></busconfig>"""


def reload(b):
    with b.node.changing() as machine:
        partitioning.reload(machine)


@pytest.fixture
def systemd(tmp_path_factory):
    """A stand-in for systemd on a private bus. Gives the flag, and the orders it has had."""
    if not shutil.which("dbus-daemon"):
        pytest.skip("systemd units were not tested: dbus-daemon is not installed")
    directory = tmp_path_factory.mktemp("bus")
    (directory / "conf").write_text(BUS.format(directory / "s"))
    states, orders = {"telemetry": "active", "fans": "active", "asleep": "inactive"}, []

    def answer(call):
        method = call.header.fields[HeaderFields.member]
        if method == "Get":
            state = states[call.header.fields[HeaderFields.path][1:]]
            return new_method_return(call, "v", (("s", state),))
        if (unit := call.body[0].removesuffix(".service")) not in states:
            return new_error(call, "org.freedesktop.systemd1.NoSuchUnit")
        if method != "GetUnit":
            orders.append(f"{method} {' '.join(call.body)}")
            states[unit] = "active" if method == "StartUnit" else "inactive"
        return new_method_return(call, "o", (f"/{unit}",))

    def serve(bus):
        with bus, suppress(OSError):
            while True:
                if (call := bus.receive()).header.message_type == MessageType.method_call:
                    bus.send(answer(call))

    command = ["dbus-daemon", f"--config-file={directory}/conf", "--nofork", "--print-address"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as daemon:
        try:
            bus = open_dbus_connection(daemon.stdout.readline().strip())
            bus.send_and_get_reply(message_bus.RequestName("org.freedesktop.systemd1"))
            threading.Thread(target=serve, args=(bus,), daemon=True).start()
            yield f"--partition-dbus-socket={directory}/s", orders
        finally:
            daemon.terminate()


@pytest.mark.parametrize("fuse", [False, True], ids=["plain", "fuse"])
def test_the_compute_mode_is_set_after_a_reload_that_resets_it(bench, fuse):
    b = bench(fuse=fuse)
    card = b.node.gpu(0).slots[0].card
    b.start(b.reload_flag()).ask("quarters-nps4")
    assert b.reaches("success").reason == status.PARTITIONED
    assert (b.modes(), b.held()) == (["QPX/NPS4"] * 2, [])
    assert [mode for _, mode, _ in b.writes] == ["NPS4", "QPX", "QPX"]
    assert b.node.gpu(0).slots[0].card != card


def test_active_units_stop_around_a_change_and_come_back_after_a_crash(bench, systemd):
    flag, orders = systemd
    b = bench().start(flag)
    for profile, state in (("whole", "success"), ("absent", "failure")):
        b.ask(profile)
        b.reaches(state)
    assert orders == []
    b.ask("nps4")
    b.reaches("in-progress", "Reload required")
    assert orders == ["StopUnit telemetry.service replace", "StopUnit fans.service replace"]
    b.stop()
    reload(b)
    b.start(flag).reaches("success")
    started = ["StartUnit telemetry.service replace", "StartUnit fans.service replace"]
    until_equal(lambda: orders[2:], started)


def test_a_pending_mode_blocks_other_requests_until_the_operator_reloads(bench):
    b = bench("mixed").start()
    b.ask("nps4")
    b.reaches("in-progress", "Reload required: NPS4 is pending; run `modprobe")
    assert b.held() == [0, 1, 2, 3]
    b.stop()
    b.start().ask("whole")
    b.reaches("failure", "blocked: the driver holds a request for NPS4")
    assert (b.held(), {mode for _, mode, _ in b.writes}) == ([], {"NPS4"})
    reload(b)
    b.reaches("in-progress", "Reload required: NPS1 is pending")
    reload(b)
    b.reaches("success")
    assert b.modes()[:3] == ["SPX/NPS1"] * 3


def test_a_reboot_drops_a_pending_mode(bench):
    b = bench().start()
    b.ask("nps4")
    b.reaches("in-progress", "Reload required")
    b.stop()
    b.node.reboot()
    b.ask("split")
    b.start().reaches("success")


def test_a_holder_fails_the_reload_until_the_window_ends(bench):
    b = bench(fuse=True)
    pid = b.occupy(1)
    b.start(b.reload_flag()).ask("nps4")
    b.reaches("in-progress", f"waiting for process {pid}")
    assert (b.held(), b.writes) == ([0, 1], [])
    b.skew += 60
    shown = b.reaches("in-progress", "Reload required: NPS4 is pending")
    assert f"amdgpu is in use; the driver is held by process {pid}" in shown.message
    b.skew += 1800
    b.reaches("failure", "Reload required: NPS4")
    assert (len(b.events(status.RETRYING)), b.held()) == (1, [])
    b.node.end_process(pid)
    reload(b)
    b.reaches("success")


def test_a_reload_command_that_hangs_is_ended(bench):
    b = bench().start("--partition-reload-command=sleep 100", "--partition-reload-timeout=0.2")
    b.ask("nps4")
    b.reaches("in-progress", "took more than 0.2 s")


def test_a_pair_that_the_firmware_lacks_is_refused_before_any_write(bench):
    b = bench(fuse=True)
    with b.node.changing():
        b.node.gpu(1).part(Partitioning).withheld.add(("CPX", "NPS4"))
    b.start().ask("nps4")
    b.reaches("failure", "GPU 1 (0000:85:00.0) does not support CPX/NPS4")
    assert b.writes == []
    assert b.node.gpu(1).part(Partitioning).inspected == "SPX"


def test_drift_of_the_memory_mode_is_reported_and_never_reloaded(bench, tmp_path):
    b = bench().start(f"--partition-reload-command=touch {tmp_path}/ran")
    b.ask("split")
    b.reaches("success")
    with b.node.changing():
        b.node.set_mode(0, "CPX", "NPS4")
        b.node.set_mode(1, "CPX", "NPS4")
    b.reaches("failure", "correcting drift never reloads")
    assert not (tmp_path / "ran").exists()
    assert "NPS1" not in {mode for _, mode, _ in b.writes}


def test_a_full_state_directory_delays_only_a_memory_change(bench, root):
    directory = root / "var/lib/amdgpu-k8s"
    directory.mkdir(parents=True)
    # Staging files that can be neither written nor removed.
    blockers = [directory / f".{name}.json.tmp" for name in ("holds", "partition")]
    for blocker in blockers:
        blocker.mkdir()
    b = bench().start("--partition-retry-interval=0.1")
    b.ask("split")
    b.reaches("success")
    b.ask("nps4")
    b.reaches("in-progress", "NPS4 is not requested: cannot write")
    assert len(b.writes) == 2
    for blocker in blockers:
        blocker.rmdir()
    b.reaches("in-progress", "Reload required")
    until(lambda: (directory / "holds.json").exists(), "the holds to be stored")
    assert (
        json.loads((directory / "partition.json").read_text())["data"]["pending_memory"] == "NPS4"
    )


def test_an_edit_that_is_undone_is_a_request_and_not_drift(bench, tmp_path):
    def save(compute, memory):
        groups = [{"computePartition": compute, "memoryPartition": memory}]
        path.write_text(json.dumps({"gpu-config-profiles": {"p": {"profiles": groups}}}))

    path = tmp_path / "config.json"
    save("SPX", "NPS1")
    b = bench().start(profiles=path)
    b.ask("p")
    b.reaches("success")
    save("QPX", "NPS4")
    b.reaches("in-progress", "NPS4 is pending")
    save("SPX", "NPS1")
    b.reaches("failure", "blocked")
    reload(b)
    b.reaches("in-progress", "NPS1 is pending")


def lose_the_request_in_a_reload(b):
    b.node.unload_driver()
    until(lambda: not b.partitioner.parts.follower.inventory.value.gpus, "the unloading")
    b.reaches("in-progress", "not loaded")
    for gpu in b.node.machine.gpus:
        gpu.part(Partitioning).pending = None
    b.node.load_driver()


def test_a_reload_ends_the_block_even_if_the_driver_never_had_the_request(bench):
    b = bench().start()
    b.ask("nps4")
    b.reaches("in-progress", "Reload required")
    b.ask("split")
    b.reaches("failure", "blocked")
    lose_the_request_in_a_reload(b)
    b.reaches("success")
    assert b.modes() == ["CPX/NPS1"] * 2


def test_a_request_that_a_reload_has_lost_is_made_again(bench):
    b = bench().start()
    b.ask("nps4")
    b.reaches("in-progress", "Reload required")
    lose_the_request_in_a_reload(b)
    b.reaches("in-progress", "Reload required")
    reload(b)
    b.reaches("success")
