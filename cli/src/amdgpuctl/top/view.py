"""Draws a sample of `top`."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.live import Live
from rich.text import Text

from amdgpuctl import output
from amdgpuctl.top.sample import Json

_NEARLY_FULL = 0.9


@contextmanager
def showing(form: str, *, live: bool) -> Iterator[Callable[[Json], None]]:
    terminal = output.console()
    if form == "json":
        yield lambda sample: print(json.dumps(sample), flush=True)
    elif live:
        with Live(console=terminal, auto_refresh=False) as screen:
            yield lambda sample: screen.update(draw(sample, terminal.width), refresh=True)
    else:
        yield lambda sample: terminal.print(draw(sample, terminal.width), soft_wrap=True)


def draw(sample: Json, width: int) -> Text:
    parts = []
    if gpus := sample["gpus"]:
        headings: tuple[str, ...] = ("GPU", "BDF", "NAME", "VRAM GIB", "BUSY")
        parts.append(output.grid(headings, (_gpu(*entry) for entry in enumerate(gpus)), width))
    if containers := sample["containers"]:
        headings = ("POD", "CONTAINER", "DEVICE", "VRAM GIB", "CUS", "LIMIT BY", "PIDS")
        parts.append(
            output.grid(headings, map(_container, containers), width, ("CONTAINER", "PIDS"))
        )
    if others := sample["other_processes"]:
        headings = ("PID", "COMMAND", "DEVICE", "VRAM GIB", "CUS", "OWNER")
        parts.append(output.grid(headings, map(_process, others), width))
    notes = [f"Problem: {problem}." for problem in sample["problems"]]
    if gpus and not sample["plugin_running"]:
        notes.append("amdgpu-plugin does not answer, so pods are not known.")
    parts += [output.paragraph(note, "yellow", width) for note in notes]
    return Text("\n\n").join(parts)


def _gib(size: int | None) -> str:
    return output.UNKNOWN if size is None else f"{size / (1 << 30):.1f}"


def _memory(used: int | None, limit: int | None) -> Text:
    full = used is not None and limit and used >= limit * _NEARLY_FULL
    return output.styled(f"{_gib(used):>5} / {_gib(limit)}", "red" if full else "")


def _gpu(index: int, gpu: Json) -> tuple[object, ...]:
    busy = None if gpu["busy_percent"] is None else f"{gpu['busy_percent']}%"
    memory = _memory(gpu["vram_used_bytes"], gpu["vram_total_bytes"])
    return index, gpu["bdf"], gpu["name"], memory, "asleep" if gpu["asleep"] else busy


def _container(found: Json) -> tuple[object, ...]:
    return (
        found["pod"],
        found["container"],
        found["device"],
        _memory(found["vram_used_bytes"], found["vram_limit_bytes"]),
        " / ".join(output.styled(found[key]).plain for key in ("cus_busy", "cus_granted")),
        output.styled(found["enforcement"], "red" if found["enforcement"] == "none" else ""),
        output.some([str(pid) for pid in found["pids"]]) or "-",
    )


def _process(found: Json) -> tuple[object, ...]:
    use = (_gib(found["vram_used_bytes"]), found["cus_busy"])
    return (
        found["pid"],
        found["command"],
        found["device"],
        *use,
        output.styled(found["owner"], "yellow"),
    )
