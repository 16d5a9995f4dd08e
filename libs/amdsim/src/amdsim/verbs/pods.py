"""Requests to a simulation's kubelet."""

from amdcore import values
from amdcore.errors import Failure
from amdsim.simulation import Simulation


def resources(sim: Simulation) -> str:
    """Shows what the kubelet has been offered."""
    healthy = sim.kubelet.allocatable()
    lines = [
        f"{name}: {healthy.get(name, 0)} of {n} healthy"
        for name, n in sim.kubelet.capacity().items()
    ]
    return "\n".join(lines) or "no plugin offers anything"


def admit(sim: Simulation, pod: str, count: str = "1", resource: str = "amd.com/gpu") -> str:
    """Starts a pod and shows what it got."""
    if resource not in sim.kubelet.plugins:
        raise Failure(
            f"no plugin has registered {resource}; is amdgpu-plugin running on this root?"
        )
    admitted = sim.kubelet.admit(pod, {resource: max(values.count(count), 1)})
    main = admitted.main
    lines = [f"uid: {admitted.uid}", f"ids: {' '.join(main.ids[resource])}"]
    lines.append(f"devices: {' '.join(main.device_nodes)}")
    lines += [f"cdi: {device.name}" for device in main.responses[resource].cdi_devices]
    return "\n".join(lines + [f"{name}={value}" for name, value in sorted(main.env.items())])


def delete(sim: Simulation, pod: str) -> str:
    """Ends a pod."""
    sim.kubelet.delete(pod)
    return f"pod {pod} is deleted"


def restart_kubelet(sim: Simulation) -> str:
    """The kubelet restarts, removing every plugin's socket."""
    sim.kubelet.restart()
    return "the kubelet has restarted"


VERBS = (resources, admit, delete, restart_kubelet)
