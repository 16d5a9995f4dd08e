"""What KFD and /proc show of the processes that use the GPUs."""

from amdsim.machine import Machine, Workload, digest
from amdsim.tree import Files


def pod_cgroup(machine: Machine, pod_uid: str) -> str:
    if machine.cgroup_driver == "cgroupfs":
        return f"/kubepods/besteffort/pod{pod_uid}"
    pod = f"kubepods-besteffort-pod{pod_uid.replace('-', '_')}.slice"
    return f"/kubepods.slice/kubepods-besteffort.slice/{pod}"


def render(machine: Machine) -> Files:
    files: Files = {}
    live = {(gpu.bdf, n): gpu.gpu_id(n) for gpu in machine.kfd_order for n in gpu.listed}
    for pid, workload in machine.workloads.items():
        files |= {f"proc/{pid}/{name}": text for name, text in _proc(machine, workload).items()}
        base = f"sys/class/kfd/kfd/proc/{pid}"
        files[f"{base}/pasid"] = "0\n"
        for device, used in workload.vram.items():
            if device in live:
                files[f"{base}/vram_{live[device]}"] = f"{used}\n"
                occupancy = workload.cu_occupancy if used else 0
                files[f"{base}/stats_{live[device]}/cu_occupancy"] = f"{occupancy}\n"
    return files


def _proc(machine: Machine, workload: Workload) -> dict[str, str]:
    cgroup, mounts = "/user.slice/session-1.scope", "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
    if uid := workload.pod_uid:
        container_id = f"{digest(uid, workload.container):016x}" * 4
        leaf = (
            container_id
            if machine.cgroup_driver == "cgroupfs"
            else f"cri-containerd-{container_id}.scope"
        )
        cgroup = f"{pod_cgroup(machine, uid)}/{leaf}"
        source = f"/var/lib/kubelet/pods/{uid}/containers/{workload.container}/5e1f03aa"
        mounts += f"31 22 8:1 {source} /dev/termination-log rw - ext4 /dev/sda1 rw\n"
    return {"comm": f"{workload.name}\n", "cgroup": f"0::{cgroup}\n", "mountinfo": mounts}
