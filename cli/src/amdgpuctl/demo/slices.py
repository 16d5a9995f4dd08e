"""The scene in which pods share one GPU, each with CUs and VRAM of its own."""

from amdgpuctl import output
from amdgpuctl.demo.stage import Stage
from amdsim.waiting import until_equal

NODE = "mi300x-pair"
_WHOLE, _SLICE = "amd.com/gpu", "amd.com/gpu-slice"
_PODS = (("notebook", 1), ("embedder", 1), ("chat", 2))


def play(stage: Stage) -> None:
    kubelet, sliced = stage.kubelet, stage.node.gpu(0).bdf
    stage.heading("One of two MI300X is cut into four slices, for the stock scheduler")
    stage.start("plugin", f"--sharing=[{{gpus: '{sliced}', slices: 4}}]")
    until_equal(kubelet.allocatable, {_WHOLE: 1, _SLICE: 4})
    stage.show_allocatable()

    stage.heading("Three pods share it, and no two have a CU in common")
    rows = []
    for name, count in _PODS:
        container = kubelet.admit(name, {_SLICE: count}).main
        env, node = container.env, container.device_nodes[-1].rpartition("/")[2]
        limit = f"{env['HIP_DEVICE_MEMORY_LIMIT_0'].removesuffix('m')} MiB"
        hook = "libamvgpu" if "LD_AUDIT" in env else "not built"
        rows.append((name, str(count), node, env["HSA_CU_MASK"], limit, hook))
    output.table(("POD", "SLICES", "DEVICE", "HSA_CU_MASK", "VRAM LIMIT", "HOOK"), rows)
