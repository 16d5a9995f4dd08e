"""The scene in which the plugin advertises GPUs and pods get them."""

from amdgpuctl import local, output
from amdgpuctl.demo.stage import Stage
from amdsim.waiting import until, until_equal

NODE = "mi300x"
_WHOLE, _PARTITION = "amd.com/spx_nps1", "amd.com/cpx_nps1"
_PODS = (("training", _WHOLE, 4), ("notebook", _PARTITION, 1), ("inference", _PARTITION, 3))


def play(stage: Stage) -> None:
    kubelet = stage.kubelet
    stage.heading("amdgpu-plugin starts on a node with 8 MI300X, two of them split in eight")
    with stage.node.changing():
        stage.node.set_mode(6, "CPX")
        stage.node.set_mode(7, "CPX")
    stage.start("plugin", "--resource-naming-strategy=mixed")
    until_equal(kubelet.allocatable, {_WHOLE: 6, _PARTITION: 16})
    stage.show_allocatable()

    stage.heading("Three pods arrive")
    rows = []
    for name, resource, count in _PODS:
        container = kubelet.admit(name, {resource: count}).main
        nodes = sorted(
            path.rpartition("/")[2] for path in container.device_nodes if "render" in path
        )
        rows.append(
            (name, f"{count} {resource}", " ".join(container.ids[resource]), " ".join(nodes))
        )
    output.table(("POD", "ASKED FOR", "GOT", "RENDER NODES"), rows)
    until(lambda: (state := local.grants(stage.host)) and state.complete, "the plugin's grants")
    output.line()
    stage.show_status()

    stage.heading("The kubelet restarts, and the plugin registers again")
    kubelet.restart()
    until_equal(kubelet.allocatable, {_WHOLE: 6, _PARTITION: 16})
    stage.show_allocatable()
