"""Writes the files that follow from others: the plain manifest and the configuration reference.

./dev python deploy/generate.py [--check] [manifest] [reference]    # the manifest needs helm
"""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from dataclasses import fields
from pathlib import Path

import yaml

from amdcore import settings
from amdgpu_health.settings import HealthSettings
from amdgpu_metricssvc.settings import MetricsSettings
from amdgpu_partitioner.settings import PartitionerSettings
from amdgpu_plugin.settings import PluginSettings

DEPLOY = Path(__file__).resolve().parent
CHART = DEPLOY / "chart"
SERVICES = {
    "plugin": PluginSettings,
    "partitioner": PartitionerSettings,
    "health": HealthSettings,
    "metricssvc": MetricsSettings,
}
NAMESPACE = """\
# The chart with its default values. Written by deploy/generate.py.
apiVersion: v1
kind: Namespace
metadata:
  name: amdgpu-k8s
  labels:
    pod-security.kubernetes.io/enforce: privileged
"""
INTRODUCTION = """\
# Configuration

`./dev python deploy/generate.py` writes this page from the services' settings and the chart's
`values.yaml`.

A setting `some-name` is the flag `--some-name`, the variable `AMDGPU_SOME_NAME`, and the key
`some-name` in the service's `--config` file. A flag beats a variable, which beats the file. An
unknown flag or key is refused by name.

With the chart, use the [value](#chart-values) that a setting's row names. Any other setting goes
under the service's `settings`:

```yaml
slices: 4
plugin:
  settings:
    exclude: [integrated]
health:
  settings:
    health-thresholds: {temperature: 95}
```
"""
# The value behind each setting that the chart derives.
CHART_VALUES = {
    "config": "SERVICE.settings",
    "host-root": "fixed: /host",
    "listen": "SERVICE.port",
    "log-level": "logLevel",
    "log-format": "logFormat",
    "device-plugin-dir": "kubelet.devicePluginDir",
    "pod-resources-dir": "kubelet.podResourcesDir",
    "cdi": "cdi.enabled",
    "cdi-dir": "cdi.dir",
    "slices": "slices",
    "strict": "strictSlices",
    "mode": "hami.enabled",
    "operating-mode": "hami.operatingMode",
    "compute-partition": "hami.computePartition",
    "profiles": "partitioner.profiles",
    "partition-evict": "partitioner.evict",
    "partition-without-plugin": "plugin.enabled",
    "partition-dbus-socket": "partitioner.stopUnits",
    "partition-reload-command": "partitioner.reloadCommand",
    "metrics-grpc-listen": "metricssvc.grpc.enabled",
    "metrics-tls-cert": "metricssvc.grpc.tlsSecret",
    "metrics-tls-key": "metricssvc.grpc.tlsSecret",
    "metrics-tls-client-ca": "metricssvc.grpc.clientCertificates",
}


def manifest() -> str:
    if not shutil.which(helm := os.environ.get("HELM", "helm")):
        sys.exit(f"the manifest needs {helm}; put Helm on PATH, or its path in HELM")
    command = [helm, "template", "amdgpu-k8s", str(CHART), "--namespace=amdgpu-k8s"]
    text = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return NAMESPACE + re.sub(r"(?m)^(# Source: .*| *)\n", "", text)


def reference() -> str:
    shared = settings.options(settings.Settings)
    sections = {"Every service": _settings(settings.Settings, {})}
    sections |= {name: _settings(cls, shared) for name, cls in SERVICES.items()}
    heads = ("Setting", "Default", "Meaning", "Also spelt", "Chart value")
    parts = [f"## {title}\n\n{_table(heads, rows)}" for title, rows in sections.items()]
    values = _table(("Value", "Default", "Meaning"), _values())
    return "\n".join([INTRODUCTION, *parts, f"## Chart values\n\n{values}"])


def _settings(
    cls: type[settings.Settings], shared: dict[str, settings.Option]
) -> Iterator[tuple[str, ...]]:
    for entry in fields(cls):
        option, name = entry.metadata["option"], settings.flag(entry.name)
        if option.help and option is not shared.get(entry.name):
            default = entry.default
            shown = f"{default:g}" if isinstance(default, float) else str(default)
            shown = shown.lower() if isinstance(default, bool) else shown
            others = ", ".join(map(_code, (*(f"-{flag}" for flag in option.flags), *option.env)))
            shown = "" if default in (None, ()) else shown
            yield _code(name), _code(shown), option.help, others, _code(CHART_VALUES.get(name, ""))


def _values() -> Iterator[tuple[str, ...]]:
    """Each key that has a comment above it."""
    text = (CHART / "values.yaml").read_text()
    values, path = yaml.safe_load(text), [""]
    for comment, indent, key in re.findall(r"(?m)^((?: *#.*\n)*)( *)(\w+):", text):
        path[len(indent) // 2 :] = [key]
        if comment:
            value = values
            for step in path:
                value = value[step]
            shown = yaml.safe_dump([value], default_flow_style=True, width=1000).strip()[1:-1]
            meaning = " ".join(line.strip(" #") for line in comment.splitlines())
            yield _code(".".join(path)), _code(shown), meaning


def _code(text: str) -> str:
    return text and f"`{text}`"


def _table(heads: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = (heads, ("---",) * len(heads), *rows)
    return "".join("| " + " | ".join(c.replace("|", r"\|") for c in row) + " |\n" for row in lines)


def main() -> None:
    outputs = {
        "manifest": (DEPLOY / "amdgpu-k8s.yaml", manifest),
        "reference": (DEPLOY.parent / "docs/configuration.md", reference),
    }
    names = [word for word in sys.argv[1:] if word != "--check"] or list(outputs)
    if set(names) - set(outputs):
        sys.exit(__doc__)
    for path, make in (outputs[name] for name in names):
        if "--check" not in sys.argv:
            path.write_text(make())
        elif not path.exists() or path.read_text() != make():
            sys.exit(f"{path} is out of date; run ./dev python deploy/generate.py")


if __name__ == "__main__":
    main()
