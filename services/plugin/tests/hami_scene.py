"""A node in HAMi mode, on which a test plays the scheduler."""

import json

from amdsim import hami
from amdsim.kubelet import Container, Pod, Rejected
from amdsim.waiting import until

GPU = "amd.com/gpu"
NODE = """gpus:
  - {model: mi355x, at: [05, 15], serials: [c62ac130ee448403, 08da82c12ef81b5d]}
  - {model: rx9070xt, at: [2f], serials: [1111222233334444]}
  - {model: phoenix, at: [c5]}
"""
BDFS = {"A": "0000:05:00.0", "B": "0000:15:00.0", "R": "0000:2f:00.0", "P": "0000:c5:00.0"}
IDS = {
    "A": "c6ff75a3-0000-1000-802a-c130ee448403",
    "B": "08ff75a3-0000-1000-80da-82c12ef81b5d",
    "R": "11ff7550-0000-1000-8011-222233334444",
    "P": "amdgpu-0000-c5-00.0-0",
}
ROCR = {"A": "GPU-c62ac130ee448403", "B": "GPU-08da82c12ef81b5d", "R": "GPU-1111222233334444"}


def spelt(allocation):
    """`A,4096,64:;` in full."""
    for letter, id in IDS.items():
        allocation = allocation.replace(f"{letter},", f"{id},amd gpu,")
    return allocation


class Scene:
    def __init__(self, node, kubelet, api, start, kill):
        self.node, self.kubelet, self.api, self._start, self._kill = node, kubelet, api, start, kill
        self.plugin, self.pods = None, 0

    def start(self, *flags, **options):
        if self.plugin:
            self._kill(self.plugin)
        flags = ("--allocate-timeout=60", "--watchdog-grace=1h", *(flags or ["--mode=hami"]))
        self.plugin = self._start("plugin", *self.api.flags, *flags, **options)
        until(self.kubelet.allocatable, "a device list")
        return self

    def bind(self, allocation, *kinds, ids=None, limits=(), **options):
        """A pod with one container for each slot."""
        self.pods += 1
        slots = (allocation or "x:;").split(";")[:-1]
        containers = [
            Container(f"c{n}", {GPU: slot.count(":"), **dict(limits)} if slot else {}, kind)
            for n, (slot, kind) in enumerate(zip(slots, kinds or ["app"] * len(slots), strict=True))
        ]
        containers[-1].ids = {GPU: ids} if ids else {}
        pod = Pod(f"pod-{self.pods}", containers)
        return hami.bind(self.api, pod, allocation and spelt(allocation), **options)

    def admit(self, pod):
        try:
            self.kubelet.admit_pod(pod)
        except Rejected:
            self.patch(pod, status={"phase": "Failed"})
            raise
        self.patch(pod, status={"phase": "Running"})
        until(lambda: not (self.lock() or "").endswith(f",{pod.name}"), "the lock's release")
        return pod

    def run(self, allocation, *kinds, **options):
        return self.admit(self.bind(allocation, *kinds, **options))

    def patch(self, pod, annotations=(), **rest):
        patch = {"metadata": {"annotations": dict(annotations)}, **rest}
        self.api.objects.patch(("pods", "default", pod.name), patch)

    def end(self, *pods):
        for pod in pods:
            self.kubelet.delete(pod.name)
            self.api.objects.delete(("pods", "default", pod.name))

    def clear(self):
        self.end(*self.kubelet.pods.values())

    def annotations(self, pod):
        return self.api.objects.get(("pods", "default", pod.name))["metadata"]["annotations"]

    def cus(self, pod):
        found = json.loads(self.annotations(pod).get(hami.CUS, "{}"))
        return {letter: found[id] for letter, id in IDS.items() if id in found}

    def lock(self):
        return self.api.annotations().get(hami.LOCK)

    def healthy(self):
        open_ids = {entry["id"] for entry in hami.registered(self.api) if entry.get("health")}
        return "".join(letter for letter, id in IDS.items() if id in open_ids)
