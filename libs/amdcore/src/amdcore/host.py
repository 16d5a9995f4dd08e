"""Where things are on the host, whose file system may be mounted under a prefix."""

import os
import stat
from dataclasses import dataclass
from pathlib import Path

_BOOT_ID = "/proc/sys/kernel/random/boot_id"


@dataclass(frozen=True)
class Host:
    root: Path = Path("/")

    @property
    def is_real(self) -> bool:
        """False under a prefix, where no default may reach out to the machine itself."""
        return self.root == Path("/")

    def path(self, host_path: str | Path) -> Path:
        return self.root / str(host_path).lstrip("/")

    def pci(self, bdf: str) -> Path:
        return self.path(f"/sys/bus/pci/devices/{bdf}")

    @property
    def kfd(self) -> Path:
        return self.path("/sys/class/kfd/kfd")

    @property
    def run_dir(self) -> Path:
        return self.path("/run/amdgpu-k8s")

    @property
    def state_dir(self) -> Path:
        return self.path("/var/lib/amdgpu-k8s")

    def socket(self, service: str) -> Path:
        return self.run_dir / f"{service}.sock"

    def has_device(self, host_path: str) -> bool:
        try:
            mode = os.stat(f"{self.root}/{host_path}").st_mode  # a scan asks twice per device
        except OSError:
            return False
        return stat.S_ISCHR(mode) or (stat.S_ISREG(mode) and not self.is_real)

    def boot_id(self) -> str:
        try:
            return self.path(_BOOT_ID).read_text().strip()
        except OSError:
            # A container that does not mount the host's /proc still shares its kernel.
            return Path(_BOOT_ID).read_text().strip()
