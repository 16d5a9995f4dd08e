"""The plugin stays registered, in one process, whatever happens to the sockets."""

import shutil
import socket

import pytest

from amdcore import sockets
from amdsim import node as nodes
from amdsim.kubelet import Kubelet
from amdsim.launch import Running
from amdsim.waiting import until, until_equal

GPU = "amd.com/gpu"
IDS = ["0000:05:00.0", "0000:85:00.0"]


def registered_anew(kubelet, old):
    until(lambda: (new := kubelet.plugins.get(GPU)) and new is not old and new.healthy == IDS)


def test_it_registers_again_after_every_kind_of_loss(make_node, kubelet, start):
    def refuse_five_times():
        kubelet.refusals = 5
        kubelet.restart()

    def replace_directory():
        kubelet.stop()
        shutil.rmtree(kubelet.plugin_dir, ignore_errors=True)
        kubelet.start()

    make_node("mi300x-pair")
    plugin = start("plugin")
    registered_anew(kubelet, None)
    for mishap in (
        lambda: kubelet.plugins[GPU].cancel(),
        kubelet.restart,
        (kubelet.plugin_dir / "amd.com_gpu").unlink,
        refuse_five_times,
        replace_directory,
        *[kubelet.restart] * 10,
    ):
        old = kubelet.plugins[GPU]
        mishap()
        registered_anew(kubelet, old)
        assert kubelet.refusals == 0
    assert kubelet.admit("pod", {GPU: 2}).main.ids[GPU] == IDS
    assert plugin.process.poll() is None


def test_it_does_not_wait_for_a_kubelet_that_dials_a_removed_socket(make_node, start, root):
    class ClearsLate(Kubelet):
        def Register(self, request, context):
            if not self.registrations:
                (self.plugin_dir / request.endpoint).unlink()
            return super().Register(request, context)

    make_node("mi300x-pair")
    with ClearsLate(root) as kubelet:
        start("plugin")
        registered_anew(kubelet, None)
        assert (len(kubelet.registrations), kubelet.failed_dials) == (2, 0)


def test_a_dead_kubelet_is_told_from_a_missing_one(make_node, kubelet, start):
    make_node("mi300x-pair")
    kubelet.stop()
    start("plugin").logged("no kubelet answers at .*kubelet.sock")
    kubelet.start()
    registered_anew(kubelet, None)


def test_it_waits_for_a_kubelet_and_names_the_setting(make_node, start, root):
    make_node("mi300x-pair")
    plugin = start("plugin", "--listen=127.0.0.1:0")
    plugin.logged("waiting for .*kubelet.sock.*--device-plugin-dir")
    assert plugin.get("/readyz")[0] == 503
    with Kubelet(root) as kubelet:
        registered_anew(kubelet, None)
        until_equal(lambda: plugin.get("/readyz")[0], 200)


def test_it_replaces_the_socket_that_a_killed_predecessor_left(make_node, kubelet, start):
    make_node("mi300x-pair")
    first = start("plugin")
    registered_anew(kubelet, None)
    old = kubelet.plugins[GPU]
    first.kill()
    start("plugin")
    registered_anew(kubelet, old)


def test_a_second_plugin_is_named_left_alone_and_succeeded(make_node, kubelet, start):
    make_node("mi300x-pair")
    path = kubelet.plugin_dir / "amd.com_gpu"
    with sockets.reachable(path) as name, socket.socket(socket.AF_UNIX) as rival:
        rival.bind(name)
        rival.listen()
        theirs = sockets.identity(path)
        start("plugin").logged("a second device plugin serves .*amd.com_gpu")
        assert sockets.identity(path) == theirs
    registered_anew(kubelet, None)


def test_a_moved_kubelet_root_is_reported_and_can_be_set(make_node, start, state, root):
    make_node("mi300x-pair")
    with Kubelet(root, "data/kubelet") as kubelet:
        plugin = start("plugin")
        plugin.logged("pod-resources/kubelet.sock does not exist.*--pod-resources-dir")
        registered_anew(kubelet, None)
        assert not state(lambda found: found.resources).complete
        plugin.stop()
        start("plugin", "--pod-resources-dir=/data/kubelet/pod-resources")
        assert state().complete


@pytest.mark.parametrize("name", ["long" * 50, "odd 100%?#,é"])
def test_any_host_root_works(tmp_path, name):
    root = tmp_path / name
    nodes.Node(nodes.load("mi300x-pair"), root)
    with Kubelet(root) as kubelet, Running("plugin", root):
        registered_anew(kubelet, None)
        old = kubelet.plugins[GPU]
        kubelet.restart()
        registered_anew(kubelet, old)
        assert kubelet.admit("pod", {GPU: 1}).main.device_nodes[0] == "/dev/kfd"
