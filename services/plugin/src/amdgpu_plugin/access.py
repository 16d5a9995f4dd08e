"""What a container needs in order to use the devices that it was granted."""

from collections.abc import Sequence
from dataclasses import dataclass

from amdgpu_plugin import cdi
from amdgpu_plugin.catalog import Offer


@dataclass(frozen=True)
class Access:
    device_nodes: tuple[str, ...]
    cdi_names: tuple[str, ...] = ()


def to_devices(offers: Sequence[Offer], *, with_cdi: bool) -> Access:
    """Device nodes are always named, since some runtimes ignore CDI without a word."""
    devices = [offer.device for offer in offers]
    return Access(
        ("/dev/kfd", *(node for device in devices for node in device.nodes)),
        tuple(map(cdi.qualified_name, devices)) if with_cdi else (),
    )
