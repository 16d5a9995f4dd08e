"""The four real services under a stream of pods, and the invariants that must hold throughout."""

import itertools
import random
import re
import threading

from amdcore.host import Host
from amdsim import partitioning
from amdsim.kubelet import Kubelet, Rejected
from amdsim.waiting import until

FLAGS = {
    "plugin": ("--grant-grace=1",),
    "health": ("--health-interval=0.2", "--health-ras-interval=0.2", "--health-recovery=0.5"),
    "partitioner": ("--partition-lease=3", "--partition-retry-interval=0.5"),
    "metricssvc": ("--listen=127.0.0.1:0",),
}


def masked_cus(container):
    """Of a container with one device; None when it has them all."""
    if not (mask := container.env.get("HSA_CU_MASK")):
        return None
    spans = re.findall(r"(\d+)(?:-(\d+))?", mask.partition(":")[2])
    return {cu for first, last in spans for cu in range(int(first), int(last or first) + 1)}


class WatchedKubelet(Kubelet):
    on_list = None

    def Register(self, request, context):
        answer = super().Register(request, context)
        self.on_list()
        return answer

    def _write_checkpoint(self):
        super()._write_checkpoint()
        self.on_list()


class World:
    def __init__(self, node, kubelet, api, start, profiles, monkeypatch):
        self.node, self.kubelet, self.api, self.host = node, kubelet, api, Host(node.root)
        self.violations, self.history = [], []
        self.latched = set()  # GPUs whose fault has reached the kubelet and is not acknowledged
        self.attempts = self.admitted = self.flips = 0
        self.plugin_flags = ()
        self.services = {}
        self.pod_lock = threading.RLock()
        self._start, self._profiles = start, profiles
        self._running = {}  # by pod: its container, its GPU and its render node
        self._stopping = threading.Event()
        self._stream = threading.Thread(target=self._stream_pods)
        kubelet.on_list = self._check_list
        flip = partitioning._flip

        def watched_flip(machine, gpu, mode):
            before = gpu.compute
            flip(machine, gpu, mode)
            self.flips += gpu.compute != before
            if gpu.compute != before and (pods := self.pods_on(gpu)):
                self.violate(f"{gpu.bdf} was flipped under {pods}")

        monkeypatch.setattr(partitioning, "_flip", watched_flip)

    def __enter__(self):
        for name in FLAGS:
            self.revive(name)
        until(self.kubelet.allocatable, "the first devices")
        self._stream.start()
        return self

    def __exit__(self, *_):
        self.stop_pods()

    def stop_pods(self):
        self._stopping.set()
        self._stream.join()
        for name in list(self._running):
            self.end_pod(name)

    def violate(self, what):
        self.violations.append(f"{what}, after {self.history[-6:]}")

    def revive(self, name):
        if name not in self.services:
            own = {"plugin": self.plugin_flags, "partitioner": (f"--profiles={self._profiles}",)}
            self.services[name] = self._start(
                name, *self.api.flags, *FLAGS[name], *own.get(name, ())
            )

    def kill(self, name):
        if service := self.services.pop(name, None):
            if service.process.poll() is not None:
                self.violate(f"{name} ended by itself: {service.log[-2000:]}")
            service.kill()

    def pods_on(self, gpu):
        return [name for name, (_, used, _) in list(self._running.items()) if used is gpu]

    def end_pod(self, name):
        with self.pod_lock:
            del self._running[name]
            self.kubelet.delete(name)

    def offered(self, gpu):
        """The GPU's ids that the kubelet would give to a pod now."""
        names = {gpu.bdf, *(slot.platform for slot in gpu.slots if slot.platform)}
        healthy = (id for plugin in list(self.kubelet.plugins.values()) for id in plugin.healthy)
        return [id for id in healthy if id.partition("-")[0] in names]

    def _check_list(self):
        for gpu in list(self.latched):
            if (ids := self.offered(gpu)) and gpu in self.latched:
                self.violate(f"{ids} of the faulty {gpu.bdf} were listed Healthy")

    def _stream_pods(self):
        rng = random.Random(0)
        for number in itertools.count():
            if self._stopping.wait(0.03):
                return
            with self.pod_lock:
                if self._running and (len(self._running) > 3 or rng.random() < 0.4):
                    self.end_pod(rng.choice(list(self._running)))
                elif resources := sorted(self.kubelet.allocatable()):
                    self._admit(f"pod-{number}", rng.choice(resources))
            self.attempts += 1

    def _admit(self, name, resource):
        try:
            container = self.kubelet.admit(name, {resource: 1}).main
        except Rejected:
            return
        self.admitted += 1
        (render,) = (int(path[16:]) for path in container.device_nodes if "renderD" in path)
        owners = (g for g in self.node.machine.gpus if render in [slot.render for slot in g.slots])
        gpu, cus = next(owners, None), masked_cus(container)
        if gpu in self.latched:
            self.violate(f"{name} was given the faulty {gpu.bdf}")
        for other, (neighbour, _, node) in self._running.items():
            theirs = masked_cus(neighbour)
            if node == render and (cus is None or theirs is None or cus & theirs):
                self.violate(f"{name} {container.ids} overlaps {other} {neighbour.ids}")
        self._running[name] = (container, gpu, render)
