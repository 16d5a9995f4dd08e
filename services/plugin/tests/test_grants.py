"""Grants, and the withdrawal of devices that are unhealthy, held or still in use."""

import pytest

from amdcore import holds, store, streams
from amdcore.host import Host
from amdcore.proto import holds_pb2, verdicts_pb2
from amdsim.kubelet import Container, Pod, Rejected
from amdsim.waiting import until, until_equal

GPU, SPX = "amd.com/gpu", "amd.com/spx_nps1"
A, B = "0000:05:00.0", "0000:85:00.0"


@pytest.fixture
def node(make_node):
    return make_node("mi300x-pair")


def force(kubelet, id, resource=GPU):
    return kubelet.admit_pod(
        Pod("forced", [Container("main", {resource: 1}, ids={resource: [id]})])
    )


def first_list(kubelet, resource=GPU):
    return until(lambda: resource in kubelet.plugins and kubelet.plugins[resource].first_healthy)


def held(found):
    return sorted((g.pod, g.container, list(g.ids), list(g.pids)) for g in found.grants.grants)


def test_grants_name_containers_and_their_processes_and_end_with_the_pod(
    node, kubelet, start, state
):
    start("plugin")
    until_equal(kubelet.allocatable, {GPU: 2})
    pod = kubelet.admit_pod(Pod("two", [Container("left", {GPU: 1}), Container("right", {GPU: 1})]))
    pid = node.start_process({(B, 0): 1}, pod_uid=pod.uid, container="right")
    node.start_process({(A, 0): 1})
    found = state(
        lambda found: held(found) == [("two", "left", [A], []), ("two", "right", [B], [pid])]
    )
    assert {(g.namespace, g.pod_uid) for g in found.grants.grants} == {("default", pod.uid)}
    assert [share.bdf for grant in found.grants.grants for share in grant.shares] == [A, B]
    kubelet.delete("two")
    state(lambda found: found.complete and not held(found))


def test_a_grant_counts_before_the_kubelet_lists_it(node, kubelet, start, state):
    start("plugin")
    until_equal(kubelet.allocatable, {GPU: 2})
    state()
    pod = kubelet.admit_pod(Pod("new", [Container("main", {GPU: 1})], listed=False))
    assert {tuple(ids) for _, _, ids, _ in held(state())} == {(A,)}
    pod.listed = True
    state(lambda found: held(found) == [("new", "main", [A], [])])


def test_an_init_containers_gpu_stays_granted_until_its_pod_ends(node, kubelet, start, state):
    start("plugin", "--grant-grace=0")
    until_equal(kubelet.allocatable, {GPU: 2})
    kubelet.admit_pod(Pod("warm", [Container("init", {GPU: 1}, "init"), Container("main", {})]))
    state(lambda found: held(found) == [("", "init", [A], [])])
    kubelet.delete("warm")
    state(lambda found: not held(found))


def test_nothing_is_known_to_be_free_while_the_kubelet_is_away(node, kubelet, start, state):
    start("plugin")
    until_equal(kubelet.allocatable, {GPU: 2})
    kubelet.admit("pod", {GPU: 1})
    state(lambda found: held(found) == [("pod", "main", [A], [])])
    kubelet.stop()
    found = state(lambda found: not found.complete and not found.resources[0].delivered)
    assert held(found) == [("pod", "main", [A], [])]


def test_a_gpu_held_under_another_name_is_not_offered_twice(node, kubelet, start, root):
    first = start("plugin")
    until_equal(kubelet.allocatable, {GPU: 2})
    kubelet.admit("old", {GPU: 1})
    first.kill()
    streams.grants_file(Host(root)).unlink(missing_ok=True)  # as after another vendor's plugin
    start("plugin", "--resource-naming-strategy=mixed")
    assert first_list(kubelet, SPX) == [B]
    with pytest.raises(Rejected, match=f"{A} of {SPX} is in use"):
        force(kubelet, A, SPX)
    kubelet.delete("old")
    until_equal(kubelet.allocatable, {SPX: 2})


def test_a_damaged_state_file_is_set_aside(node, kubelet, start, root):
    path = streams.grants_file(Host(root))
    path.parent.mkdir(parents=True)
    path.write_text('{"version": 1, "da')
    start("plugin").logged("grants.json is damaged")
    until_equal(kubelet.allocatable, {GPU: 2})
    assert [kept.read_text() for kept in path.parent.glob("*.damaged-*")] == ['{"version": 1, "da']


def test_a_stored_verdict_applies_from_the_first_list_unless_the_card_was_replaced(
    node, kubelet, start, root
):
    reasons = [
        verdicts_pb2.Reason(message="ECC error"),
        verdicts_pb2.Reason(message="warm", warning=True),
    ]
    stored = [
        verdicts_pb2.Verdict(
            bdf=A, serial=f"{node.gpu(A).serial:016x}", unhealthy=True, reasons=reasons
        ),
        verdicts_pb2.Verdict(bdf=B, serial="0123456789abcdef", unhealthy=True),
    ]
    store.write_message(streams.verdicts_file(Host(root)), verdicts_pb2.Verdicts(gpus=stored))
    start("plugin")
    assert first_list(kubelet) == [B]
    assert kubelet.capacity() == {GPU: 2}
    with pytest.raises(Rejected, match=r"is unhealthy: ECC error$"):
        force(kubelet, A)


def store_holds(root, **fields):
    store.write_message(streams.holds_file(Host(root)), holds_pb2.Holds(**fields))


def test_a_stored_hold_is_applied_and_confirmed(node, kubelet, start, state, root):
    hold = holds_pb2.Hold(id="h1", bdf=A, reason="to CPX", expires=holds.now() + 3600)
    store_holds(root, boot_id=node.machine.boot_id, holds=[hold])
    start("plugin")
    assert first_list(kubelet) == [B]
    assert list(state().confirmed_holds) == ["h1"]
    with pytest.raises(Rejected, match="is held: to CPX"):
        force(kubelet, A)


def test_a_dead_partitioners_hold_runs_out(node, kubelet, start, root):
    hold = holds_pb2.Hold(id="h1", bdf=A, expires=holds.now() + 2)
    store_holds(root, boot_id=node.machine.boot_id, holds=[hold])
    start("plugin")
    until_equal(kubelet.allocatable, {GPU: 2})
    assert holds.now() > hold.expires


def test_after_a_reboot_only_a_gpu_in_the_wrong_mode_is_held(node, kubelet, start, root):
    wanted = [
        holds_pb2.Layout(bdf=bdf, compute_mode=m, memory_mode="NPS1")
        for bdf, m in ((A, "DPX"), (B, "SPX"))
    ]
    old = holds_pb2.Hold(id="h1", bdf=B, expires=holds.now() + 3600)
    store_holds(root, boot_id="earlier", holds=[old], layout=wanted, boot_hold_seconds=3600)
    start("plugin")
    assert first_list(kubelet) == [B]
    node.set_mode(A, "DPX")
    until_equal(kubelet.allocatable, {GPU: 3})


def test_grants_end_even_where_pod_resources_is_not_mounted(node, kubelet, start, state):
    start("plugin", "--pod-resources-dir=/elsewhere", "--grant-grace=0")
    until_equal(kubelet.allocatable, {GPU: 2})
    kubelet.admit("pod", {GPU: 1})
    assert not state(lambda found: held(found) == [("", "main", [A], [])]).complete
    kubelet.delete("pod")
    kubelet.admit_pod(Pod("next", [Container("other", {GPU: 1}, ids={GPU: [B]})]))
    state(lambda found: held(found) == [("", "other", [B], [])])


def test_a_grant_keeps_its_gpu_while_its_id_is_gone_and_follows_an_id_that_moves(
    make_node, kubelet, start, state, root
):
    def gpus(found):
        return [share.bdf for grant in found.grants.grants for share in grant.shares]

    node = make_node("gpus: [{model: mi300x, at: [05, 85], compute: DPX}]")
    plugin = start("plugin")
    until_equal(kubelet.allocatable, {GPU: 4})
    force(kubelet, "amdgpu_xcp_0")
    path = streams.grants_file(Host(root))
    until(lambda: path.exists() and "forced" in path.read_text())
    plugin.kill()
    node.unplug(A)
    start("plugin")
    assert gpus(state()) == [A]
    with node.changing():
        node.unbind(B)
        node.plug(B)
    state(lambda found: gpus(found) == [B])


def test_the_first_list_waits_for_a_running_health_service(node, kubelet, start, root, ctl):
    start("health")
    until(lambda: ctl("cordon", A).returncode == 0)
    for copy in streams.verdicts_copies(Host(root)):
        copy.unlink(missing_ok=True)
    start("plugin")
    assert first_list(kubelet) == [B]
