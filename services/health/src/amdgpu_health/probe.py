"""Reads one GPU's health signals from sysfs. Any read may hang, so it runs on a thread."""

import errno
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from amdcore.driver import gpu_metrics, ras, sensors, sysfs
from amdcore.driver.gpu_metrics_layouts import RESIDENCIES
from amdcore.host import Host
from amdcore.model import Gpu

_REFUSALS = (errno.EPERM, errno.EBUSY)  # how the driver answers during a reset
_FIELDS = frozenset({"xgmi_status", "samples", *RESIDENCIES})
_EVENTS = {
    "Fatal Error": "fatal-event.fatal",
    "Poison Creation": "poison.creation",
    "Poison Consumption": "poison.consumption",
}
# A read restarts the idle timer of a GPU that may sleep, so it is left alone for this long.
_REST = 30.0


@dataclass(frozen=True)
class Reading:
    """None, like a counter that is left out, means unknown."""

    counters: Mapping[str, int] = field(default_factory=dict)  # by `rule.part`
    stuck: str | None = None  # the sign of a reset; empty when there is none
    temperatures: tuple[tuple[sensors.Thermometer, float], ...] | None = None
    links_down: tuple[int, ...] | None = None
    throttled: Mapping[str, float] | None = None  # percent, by cause
    drm_gone: bool = False


_ASLEEP = Reading(stuck="", temperatures=(), throttled={})


class Probe:
    """Of one GPU. It remembers what is costly to read."""

    def __init__(self, host: Host, gpu: Gpu) -> None:
        self.gpu = gpu
        self.unread: Reading | None = None
        self.logs = Reading()
        self._device = str(host.pci(gpu.bdf))
        self._drm = [f"{host.root}/sys/class/drm/renderD{d.render_minor}" for d in gpu.devices[:1]]
        self._thermometers: list[sensors.Thermometer] = []
        self._may_sleep = sysfs.text(f"{self._device}/power/control") == "auto"
        self._rested = 0.0
        self._table = gpu_metrics.Table()
        self._cheap: object = None
        self._costly: dict[str, int] = {}
        self._recovering = False

    def read(self, thorough: bool, urgent: bool = False) -> None:
        """Leaves the result in `unread`, where even a late one is found."""
        if sensors.asleep(self._device):
            self.unread = _ASLEEP
            return
        self.read_logs()
        resting = self._may_sleep and not urgent and time.monotonic() < self._rested
        reading = Reading() if resting else self._sense(thorough)
        cheap = (self.logs, reading.stuck or "", reading.links_down or ())
        if (thorough and not resting) or cheap != self._cheap or self._recovering:
            self._read_ras()
        self._cheap = cheap
        self.unread = Reading(
            {**self.logs.counters, **self._costly},
            "the driver answers no RAS query" if self._recovering else reading.stuck,
            reading.temperatures,
            reading.links_down,
            reading.throttled,
            self.logs.drm_gone,
        )

    def read_logs(self) -> None:
        """What the kernel keeps by itself, and so gives even while the firmware hangs."""
        self.logs = _logged(
            sysfs.text(f"{self._device}/ras/event_state") or "",
            sysfs.text(f"{self._device}/aer_dev_fatal") or "",
            not all(map(os.path.exists, self._drm)),
        )

    def _sense(self, thorough: bool) -> Reading:
        self._rested = time.monotonic() + _REST
        unsure = thorough and not all(sensor.critical for sensor in self._thermometers)
        if (unsure or not self._thermometers) and (directory := sensors.hwmon(self._device)):
            self._thermometers = sensors.thermometers(directory)
        paths = [f"{self._device}/gpu_metrics", *(sensor.path for sensor in self._thermometers)]
        answers, refused = [], False
        for path in paths:
            try:
                answers.append(sysfs.read_bytes(path))
            except OSError as error:
                answers.append(b"")
                refused |= error.errno in _REFUSALS
        temperatures = tuple(
            (sensor, int(digits) / 1000)
            for sensor, answer in zip(self._thermometers, answers[1:], strict=True)
            if (digits := answer[:10].strip(b"\0\n")).isdigit()
        )
        if not temperatures:
            self._thermometers = []  # hwmon's number changes when the driver binds again
        before = self._table
        table = self._table = gpu_metrics.decode(answers[0], _FIELDS) or gpu_metrics.Table()
        links = table.fields.get("xgmi_status")
        # The GPU may have fallen asleep just now, which is refused in the same way.
        resetting = refused and not any(answers) and not sensors.asleep(self._device)
        return Reading(
            stuck="the driver refuses to read its sensors" if resetting else "",
            temperatures=temperatures or None,
            links_down=tuple(n for n, state in enumerate(links) if state == 0) if links else None,
            throttled=gpu_metrics.throttled(before, table) or None,
        )

    def _read_ras(self) -> None:
        ecc = ras.read_ecc(self._device)
        self._recovering = ecc.recovering
        self._costly = {
            f"{rule}.{block}": counts[kind]
            for block, counts in ecc.blocks.items()
            for kind, rule in (("ue", "ecc"), ("ce", "correctable"))
            if kind in counts
        } | {f"bad-pages.{page}": 1 for page in ras.read_failed_pages(self._device)}


@lru_cache(maxsize=64)
def _logged(events: str, aer: str, drm_gone: bool) -> Reading:
    counters = {_EVENTS[name]: count for name, count in ras.parse_events(events).items()}
    if (fatal := ras.parse_aer(aer)) is not None:
        counters["aer.fatal"] = fatal
    return Reading(counters, drm_gone=drm_gone)
