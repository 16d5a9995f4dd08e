"""PCI devices, their DRM devices and device nodes, and the driver's module."""

from amdsim.machine import Machine, SimGpu, Slot, digest
from amdsim.tree import Directory, Files, Symlink

_DRIVER = "sys/bus/pci/drivers/amdgpu"


def render(machine: Machine) -> Files:
    files: Files = {
        "sys/bus/pci/devices": Directory(),
        "proc/sys/kernel/random/boot_id": f"{machine.boot_id}\n",
    }
    if machine.driver_loaded:
        files[f"{_DRIVER}/module"] = Symlink("sys/module/amdgpu")
        files["sys/module/amdgpu/drivers/pci:amdgpu"] = Symlink(_DRIVER)
        files["sys/module/amdgpu/version"] = "6.14.14\n"
        files["sys/module/amdgpu/srcversion"] = "5A1F0C93D27E4B6880C1D2E\n"
    for display in machine.displays:
        base = f"sys/devices/pci{display.bdf[:-5]}/{display.bdf}"
        files |= _function(base, display.bdf, display.vendor, 0x2000, 0x030000)
        files |= _bound(base, display.bdf, f"sys/bus/pci/drivers/{display.driver}")
        files |= _drm(base, display.slot)
    for gpu in machine.gpus:
        if gpu.on_bus:
            files |= _on_bus(machine, gpu)
        if gpu.slots:
            files |= _driven(gpu)
    return files


def _function(base: str, bdf: str, vendor: int, device: int, pci_class: int) -> Files:
    return {
        f"{base}/vendor": f"0x{vendor:04x}\n",
        f"{base}/device": f"0x{device:04x}\n",
        f"{base}/class": f"0x{pci_class:06x}\n",
        f"{base}/uevent": f"PCI_ID={vendor:04X}:{device:04X}\nPCI_SLOT_NAME={bdf}\n",
        f"sys/bus/pci/devices/{bdf}": Symlink(base),
    }


def _bound(base: str, bdf: str, driver: str) -> Files:
    return {f"{driver}/{bdf}": Symlink(base), f"{base}/driver": Symlink(driver)}


def _on_bus(machine: Machine, gpu: SimGpu) -> Files:
    base, model = gpu.directory, gpu.model
    pci_class = 0x120000 if model.modes else 0x030000 if model.rdna else 0x038000
    files = _function(base, gpu.bdf, 0x1002, model.pci_id, pci_class)
    files[f"{base}/revision"] = f"0x{model.revision:02x}\n"
    files[f"{base}/numa_node"] = f"{gpu.socket if machine.sockets > 1 else -1}\n"
    files[f"{base}/power/runtime_status"] = "suspended\n" if gpu.suspended else "active\n"
    if model.rdna:  # its HDMI audio: an AMD function that is no GPU
        audio = gpu.bdf[:-1] + "1"
        files |= _function(f"{base[:-1]}1", audio, 0x1002, 0xAB28, 0x040300)
    return files


def _driven(gpu: SimGpu) -> Files:
    base, model = gpu.directory, gpu.model
    files = _bound(base, gpu.bdf, _DRIVER)
    for slot in gpu.slots:
        owner = f"sys/devices/platform/{slot.platform}" if slot.platform else base
        files |= _drm(owner, slot)
        if slot.platform:
            files[f"{owner}/uevent"] = f"MODALIAS=platform:{slot.platform}\n"
    if not model.virtual:
        files[f"{base}/unique_id"] = f"{gpu.serial:016x}\n" if gpu.serial else ""
    if model.product_name is not None:
        files[f"{base}/product_name"] = f"{model.product_name}\n"
    for block in ("mec", "rlc", "sdma", "smc", "sos"):
        version = digest(model.gfx_version, block) % 0x1000
        files[f"{base}/fw_version/{block}_fw_version"] = f"0x{version:08x}\n"
    return files


def _drm(owner: str, slot: Slot) -> Files:
    files: Files = {}
    for kind, minor in (("card", slot.card), ("renderD", slot.render)):
        if minor is not None:
            name = f"{kind}{minor}"
            files[f"{owner}/drm/{name}/dev"] = f"226:{minor}\n"
            files[f"{owner}/drm/{name}/device"] = Symlink(owner)
            files[f"sys/class/drm/{name}"] = Symlink(f"{owner}/drm/{name}")
            files[f"dev/dri/{name}"] = ""
    return files
