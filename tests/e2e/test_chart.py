"""What the chart renders, and the other files under deploy/. None of this needs a cluster."""

import json
import os
import re
import runpy
import shlex
import subprocess
import sys
import tomllib

import pytest
import yaml

from amdcore import settings

from . import tools
from .chart import (
    CHART,
    CHECKOUT,
    DEPLOY,
    EVERYTHING,
    SERVICES,
    containers,
    helm,
    pick,
    pod_spec,
    render,
)

GENERATOR = runpy.run_path(str(DEPLOY / "generate.py"))
BASIC_GRANTS = {
    "nodes": ["get", "patch", "watch"],
    "nodes/status": ["patch"],
    "events": ["create"],
}


def succeeds(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def host_paths(objects, service):
    """Whether each is read-only, by its path on the host."""
    sources = {volume["name"]: volume.get("hostPath") for volume in pod_spec(objects)["volumes"]}
    mounts = containers(objects)[service]["volumeMounts"]
    return {sources[m["name"]]["path"]: "readOnly" in m for m in mounts if sources[m["name"]]}


def as_loaded(objects, service, directory):
    """The settings that the service makes of its container's environment and its file."""
    environment = {
        entry["name"]: entry.get("value", "x").replace("$$", "$")
        for entry in containers(objects)[service]["env"]
    }
    cls = GENERATOR["SERVICES"][service]
    known = {settings.variable(name) for name in settings.options(cls)}
    assert {name for name in environment if name.startswith("AMDGPU_")} <= known
    name = environment["AMDGPU_CONFIG"].rpartition("/")[2]
    (directory / name).write_text(pick(objects, "ConfigMap")["data"][name])
    return settings.load(cls, [f"--config={directory / name}"], environment)


@pytest.mark.parametrize("values", [{}, EVERYTHING, {"simulator": {"enabled": True}}])
def test_only_the_service_that_faces_the_network_is_unprivileged(values):
    objects = render(values)
    contexts = {name: found["securityContext"] for name, found in containers(objects).items()}
    assert tuple(contexts) == SERVICES
    assert [name for name, c in contexts.items() if c["privileged"]] == list(SERVICES[:3])
    assert all(context["readOnlyRootFilesystem"] for context in contexts.values())
    assert contexts["metricssvc"]["capabilities"] == {"drop": ["ALL"]}
    assert contexts["metricssvc"]["allowPrivilegeEscalation"] is False
    assert not {"hostPID", "hostNetwork", "hostIPC", "shareProcessNamespace"} & {*pod_spec(objects)}


def test_each_service_sees_just_its_part_of_the_host():
    objects, kubelet = render(), "/var/lib/kubelet"
    own = {"/run/amdgpu-k8s": False, "/var/lib/amdgpu-k8s": False}
    exporter = "/var/lib/amd-metrics-exporter"
    assert {service: host_paths(objects, service) for service in SERVICES} == {
        "plugin": own
        | {"/sys": False, "/dev": True, "/proc": True}
        | {f"{kubelet}/device-plugins": False, f"{kubelet}/pod-resources": True},
        "partitioner": own | {"/sys": False, "/dev": True},
        "health": own | {"/sys": True, "/dev": True, exporter: True},
        "metricssvc": own | {"/sys": True, "/var/lib/amdgpu-k8s": True, exporter: False},
    }


@pytest.mark.parametrize("reads_labels", [False, True])
def test_metricssvc_has_a_token_only_to_read_pod_labels(reads_labels):
    objects = render({"metricssvc": {"readPodLabels": reads_labels}})
    assert pod_spec(objects)["automountServiceAccountToken"] is False
    assert [
        any(mount["name"] == "token" for mount in container["volumeMounts"])
        for container in containers(objects).values()
    ] == [True, True, True, reads_labels]


@pytest.mark.parametrize(
    ("values", "more"),
    [
        ({}, {}),
        ({"slices": 4}, {}),
        ({"partitioner": {"evict": True}}, {"pods/eviction": ["create"]}),
        ({"partitioner": {"evict": True, "enabled": False}}, {}),
        ({"hami": {"enabled": True}}, {"pods": ["get", "list", "patch"]}),
        ({"hami": {"enabled": True}, "plugin": {"enabled": False}}, {}),
        ({"strictSlices": True}, {"pods": ["delete", "list"]}),
        ({"metricssvc": {"readPodLabels": True}}, {"pods": ["get"]}),
    ],
)
def test_the_role_grants_only_what_the_values_need(values, more):
    rules = pick(render(values), "ClusterRole")["rules"]
    assert {name: r["verbs"] for r in rules for name in r["resources"]} == BASIC_GRANTS | more


@pytest.mark.parametrize("service", ["plugin", "partitioner", "metricssvc"])
def test_a_service_can_be_switched_off(service):
    objects = render({service: {"enabled": False}, "monitoring": {"serviceMonitor": True}})
    left = [name for name in SERVICES if name != service]
    assert list(containers(objects)) == left
    assert [port["name"] for port in pick(objects, "Service")["spec"]["ports"]] == left
    assert [e["port"] for e in pick(objects, "ServiceMonitor")["spec"]["endpoints"]] == left
    used = {m["name"] for found in containers(objects).values() for m in found["volumeMounts"]}
    assert used == {volume["name"] for volume in pod_spec(objects)["volumes"]}


def test_the_services_understand_what_the_values_become(tmp_path):
    command = "echo 'it''s' \"$(uname)\" $$ $(NODE_NAME); true\n# done"
    values = EVERYTHING | {
        "partitioner": EVERYTHING["partitioner"] | {"reloadCommand": command},
        "plugin": {"settings": {"exclude": ["0000:05:00.0"], "watchdog-margin": 10_000_000}},
        "health": {"settings": {"health-rules": {"xgmi": False}}},
    }
    objects = render(values)
    plugin, partitioner, health, metrics = (as_loaded(objects, s, tmp_path) for s in SERVICES)
    assert (plugin.hami, plugin.strict, plugin.cdi) == (True, True, True)
    assert (plugin.exclude, plugin.watchdog_margin) == (("0000:05:00.0",), 10_000_000)
    assert (partitioner.compute_partition, partitioner.partition_evict) == ("qpx", True)
    assert shlex.split(partitioner.partition_reload_command) == [
        "chroot",
        "/node",
        "sh",
        "-c",
        command,
    ]
    assert health.health_rules == (("xgmi", "off"),)
    assert metrics.metrics_grpc_listen == ("", 50061)
    assert str(metrics.metrics_tls_client_ca) == "/etc/tls/ca.crt"
    derived = {
        settings.flag(entry["name"].removeprefix("AMDGPU_").lower())
        for container in containers(objects).values()
        for entry in container["env"]
        if entry["name"].startswith("AMDGPU_")
    }
    assert derived == set(GENERATOR["CHART_VALUES"])


@pytest.mark.parametrize("values", [{}, EVERYTHING | {"simulator": {"enabled": True}}])
def test_neither_the_defaults_nor_a_simulation_reach_the_real_driver(values, tmp_path):
    objects = render(values)
    partitioner = as_loaded(objects, "partitioner", tmp_path)
    assert "modprobe" not in partitioner.partition_reload_command
    assert partitioner.partition_dbus_socket is None
    assert not {"/", "/run/dbus"} & set(host_paths(objects, "partitioner"))


@pytest.mark.parametrize("name", ["k3s", "rke2"])
def test_a_moved_kubelet_root_moves_pod_resources_alone(name, tmp_path):
    objects = render(None, f"--values={DEPLOY}/values/{name}.yaml")
    plugin = as_loaded(objects, "plugin", tmp_path)
    assert str(plugin.device_plugin_dir) == "/var/lib/kubelet/device-plugins"
    assert not plugin.pod_resources_dir.is_relative_to("/var/lib/kubelet")
    assert str(plugin.pod_resources_dir) in host_paths(objects, "plugin")


def test_new_settings_replace_the_pods_and_new_profiles_do_not():
    def template(values):
        return pick(render(values), "DaemonSet")["spec"]["template"]

    assert template({"health": {"settings": {"health-recovery": 1}}}) != template({})
    first, second = ({"gpu-config-profiles": {name: {}}} for name in "ab")
    assert template({"partitioner": {"profiles": first}}) == template(
        {"partitioner": {"profiles": second}, "exporterConfig": {"ServerPort": 1}}
    )


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"slice": 4}, "'slice' not allowed"),
        ({"slices": -1}, "/slices"),
        ({"health": {"enabled": False}}, "'enabled' not allowed"),
        ({"kubelet": {"podResourcesDir": "data/kubelet"}}, "/kubelet/podResourcesDir"),
        ({"slices": 2, "hami": {"enabled": True}}, "HAMi does the sharing"),
        ({"partitioner": {"settings": {"partition_evict": True}}}, "partition_evict is set by"),
        ({"metricssvc": {"grpc": {"enabled": True}}}, "needs metricssvc.grpc.tlsSecret"),
        ({"metricssvc": {"port": 5001}}, "port 5001"),
        ({"exporterConfig": {"a": 1}, "exporterConfigMap": "b"}, "not both"),
    ],
)
def test_a_wrong_value_is_named(values, named):
    done = helm("template", values=values)
    assert done.returncode != 0
    assert named in done.stderr


def test_helm_finds_nothing_to_lint():
    done = helm("lint", "--strict", values=EVERYTHING)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_chart_has_the_package_s_version():
    version = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version


def test_the_plain_manifest_is_current():
    environment = os.environ | {"HELM": str(tools.path("helm"))}
    succeeds(sys.executable, DEPLOY / "generate.py", "--check", "manifest", env=environment)


def test_every_alert_fires_when_it_should():
    succeeds(tools.path("promtool"), "test", "rules", DEPLOY / "alerts-test.yaml")
    (group,) = pick(render(EVERYTHING), "PrometheusRule")["spec"]["groups"]
    tested = re.findall(r"alertname: (\w+)", (DEPLOY / "alerts-test.yaml").read_text())
    assert [rule["alert"] for rule in group["rules"]] == tested


def test_the_dashboard_passes_through_helm_unchanged():
    data = pick(render(EVERYTHING), "ConfigMap", "amdgpu-k8s-dashboard")["data"]
    assert json.loads(data["amdgpu-k8s.json"]) == json.loads(
        (CHART / "files/dashboard.json").read_text()
    )


def test_actionlint_accepts_the_workflow():
    succeeds(tools.path("actionlint"), CHECKOUT / ".github/workflows/ci.yaml")
