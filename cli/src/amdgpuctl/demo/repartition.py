"""The scene in which a repartition waits for a busy GPU, and disturbs no other pod."""

from amdcore import sockets
from amdcore.proto import holds_pb2
from amdgpu_partitioner import requests
from amdgpu_partitioner.profiles import Group, Profile
from amdgpuctl import local, output
from amdgpuctl.demo.stage import Stage
from amdgpuctl.partition import changes, node, queries
from amdsim.kubelet import Container, Pod
from amdsim.waiting import until, until_equal

NODE = "mi300x"
_WHOLE, _PARTITION = "amd.com/spx_nps1", "amd.com/cpx_nps1"
_BUSY = "default/batch"
_PROFILE = Profile((Group("SPX", "NPS1", 6), Group("CPX", "NPS1")))


def play(stage: Stage) -> None:
    kubelet, host = stage.kubelet, stage.host
    stage.heading("Pods run on GPUs 0 and 7, and a profile asks for GPUs 6 and 7 to be split")
    stage.start("plugin", "--resource-naming-strategy=mixed")
    stage.start("partitioner")
    until_equal(kubelet.allocatable, {_WHOLE: 8})
    for name, index in (("training", 0), ("batch", 7)):
        ids = {_WHOLE: [stage.node.gpu(index).bdf]}
        kubelet.admit_pod(Pod(name, [Container("main", {_WHOLE: 1}, ids=ids)]))
    until(lambda: (s := local.grants(host)) and sum(bool(g.pod) for g in s.grants.grants) == 2)
    until(lambda: sockets.is_served(host.socket("partitioner")), "the partitioner")

    request = requests.local("six-whole-two-split", _PROFILE)
    with node.partitioner(host) as stub:
        queries.show_plan(stub.PlanPartition(holds_pb2.PlanPartitionRequest(request=request)))
        stage.heading("GPU 6 is split at once, and GPU 7 waits for its pod")
        apply = holds_pb2.ApplyPartitionRequest(request=request)
        for answer in stub.ApplyPartition(apply, timeout=node.TIMEOUT):
            current = answer.status
            if current.state != "in-progress":
                changes.show(current)
            elif _BUSY in current.message and _BUSY in kubelet.pods:
                changes.show(current)
                until_equal(kubelet.allocatable, {_WHOLE: 6, _PARTITION: 8})
                stage.show_allocatable()
                stage.heading("The pod on GPU 7 ends")
                kubelet.delete("batch")
    until_equal(kubelet.allocatable, {_WHOLE: 6, _PARTITION: 16})
    stage.show_allocatable()
    output.line(f"Still running: {', '.join(kubelet.pods)}")
