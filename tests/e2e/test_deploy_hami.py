"""The chart in HAMi mode, with the test as the scheduler; and the example pods."""

import json

import pytest

from amdsim.waiting import until, until_equal

from .chart import DEPLOY, NAME
from .release import PODS, SIMULATED

SCHEDULER = "system:serviceaccount:kube-system:hami-scheduler"
LIMITS = {"amd.com/gpu": 1}


@pytest.fixture(scope="module")
def hami(bare_release):
    values = {"hami": {"enabled": True}, "simulator": {"enabled": True, "node": "mi300x-pair"}}
    bare_release.upgrade(SIMULATED | values, "--install")
    bare_release.wait_until_ready()
    bare_release.pod()
    return bare_release


def refusal(release, *arguments, manifest=None):
    """What the API server says against a dry run; empty when it would accept it."""
    command = ["sh", "-c", '"$@" 2>&1 >/dev/null', "-", "kubectl", f"-n={PODS}", *arguments]
    stdin = json.dumps(manifest)
    return release.cluster.script("exec", *command, "--dry-run=server", stdin=stdin, check=False)


def annotated(release, name, limits, annotations, **spec):
    manifest = release.manifest(name, limits, **spec)
    manifest["metadata"]["annotations"] = annotations
    return manifest


def test_a_pod_that_the_scheduler_booked_gets_its_slice(hami):
    until_equal(hami.allocatable, {"amd.com/gpu": 20})
    key = "hami.io/node-amd-register"
    device = json.loads(until(lambda: hami.node()["metadata"]["annotations"].get(key), key))[0]
    booking = f"{device['id']},{device['type']},4096,32:;"
    annotations = {
        "hami.io/amd-devices-allocated": booking,
        "hami.io/amd-devices-to-allocate": booking,
        "hami.io/vgpu-node": hami.node_name,
        "hami.io/bind-phase": "allocating",
        "hami.io/bind-time": "1",
    }
    manifest = annotated(hami, "booked", LIMITS, annotations, nodeName=hami.node_name)
    user = (f"--as={SCHEDULER}", "--as-group=system:masters")
    hami.cluster.kubectl("create", *user, "-f", "-", stdin=json.dumps(manifest))
    hami.cluster.kubectl(
        "wait", f"-n={PODS}", "--for=condition=Ready", "--timeout=3m", "pod/booked"
    )

    assert hami.in_pod("booked", "printenv", "HSA_CU_MASK").strip() == "0:0-31"
    found = hami.cluster.get("pod", f"-n={PODS}", "booked")["metadata"]["annotations"]
    assert found["hami.io/bind-phase"] == "success"
    assert "answered 403" not in hami.log("plugin")

    for change in ("hami.io/amd-cu-allocated={}", "hami.io/amd-devices-allocated-"):
        assert "only HAMi's" in refusal(hami, "annotate", "--overwrite", "pod", "booked", change)
    assert not refusal(hami, "annotate", "pod", "booked", "team=vision")
    as_status = json.dumps({"metadata": {"annotations": {"hami.io/bind-phase": "allocating"}}})
    assert "only HAMi's" in refusal(
        hami, "patch", "pod", "booked", "--subresource=status", "-p", as_status
    )


@pytest.mark.parametrize(
    ("limits", "key", "refused"),
    [
        (LIMITS, "hami.io/amd-devices-allocated", True),
        ({}, "hami.io/amd-cu-allocated", True),
        (LIMITS, "hami.io/bind-phase", True),
        ({"nvidia.com/gpu": 1}, "hami.io/bind-phase", False),
        (LIMITS, "hami.io/gpu-scheduler-policy", False),
    ],
)
def test_a_pod_author_cannot_set_the_scheduler_s_annotations(hami, limits, key, refused):
    manifest = annotated(hami, "authored", limits, {key: "x"})
    answer = refusal(hami, "create", "-f", "-", manifest=manifest)
    assert f"only HAMi's scheduler may set {key}" in answer if refused else not answer


def test_the_api_server_accepts_every_example(hami):
    examples = DEPLOY / "examples"
    flags = ("--dry-run=server", "--validate=strict", "--output=name", "--recursive")
    created = hami.cluster.kubectl("create", f"-n={PODS}", *flags, "-f", examples).split()
    assert len(set(created)) == len(list(examples.rglob("*.yaml"))) > 0


def test_the_policies_type_check(hami):
    def checked():
        found = hami.cluster.get("validatingadmissionpolicies")["items"]
        return {p["metadata"]["name"]: p["status"].get("typeChecking") for p in found}

    until_equal(checked, {f"{NAME}-own-node": {}, f"{NAME}-hami-annotations": {}})
