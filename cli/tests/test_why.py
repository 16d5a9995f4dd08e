"""Each reason that `why` gives, from a cluster in which that very thing is wrong."""

import json

import pytest

from amdgpuctl.fleet.nodes import quantity
from amdgpuctl.why import demands

GPU, MEMORY, CORES = "amd.com/gpu", "amd.com/gpumem", "amd.com/gpucores"
HAMI = {"schedulerName": "hami-scheduler"}
CARD = {"id": "A", "count": 10, "devmem": 1000, "devcore": 100, "health": True}


def container(limits, **fields):
    return {
        "name": "main",
        "resources": {"limits": {k: str(v) for k, v in limits.items()}},
    } | fields


@pytest.fixture
def add_pod(api):
    def add(name, limits, status=None, annotations=None, namespace="default", **spec):
        metadata = {"name": name, "annotations": annotations or {}}
        spec = {"containers": [container(limits)]} | spec
        body = {"metadata": metadata, "spec": spec, "status": status or {"phase": "Pending"}}
        api.objects.create("pods", namespace, body)

    return add


@pytest.fixture
def why(laptop, add_pod):
    names = map("pod-{}".format, range(99))

    def ask(limits, **spec):
        add_pod(name := next(names), limits, **spec)
        ask.text = laptop("why", name).out
        return [reason["code"] for reason in laptop("why", name, "-o", "json").json["reasons"]]

    return ask


def test_a_resource_that_no_node_offers(add_node, why):
    assert (why({GPU: 1}), "no node offers any AMD GPU" in why.text) == (["unknown-resource"], True)
    add_node("a", resource="amd.com/cpx_nps4")
    add_node("b")
    assert why({"amd.com/cpx-nps4": 1}) == ["unknown-resource"]
    assert "did you mean 'amd.com/cpx_nps4'?" in why.text
    assert why({"amd.com/cpx_nps4": 1, GPU: 1}) == ["not-together"]


def test_too_few_free_names_the_holders(api, add_node, add_pod, why):
    add_node("a", used=1)
    add_pod("train", {GPU: 1}, {"phase": "Running"}, namespace="ml", nodeName="a")
    add_pod("ended", {GPU: 1}, {"phase": "Succeeded"}, nodeName="a")
    assert why({GPU: 1}) == ["gpus-fit"]
    assert why({GPU: 3}) == ["too-large"]
    assert why({GPU: 2}) == ["too-few-free"]
    assert "a: the pod needs 2 amd.com/gpu and 1 is free; 1 in use by ml/train." in why.text
    api.forbidden.add(("list", "pods"))
    assert (why({GPU: 2}), "ml/train" in why.text) == (["too-few-free"], False)


@pytest.mark.parametrize(
    ("state", "code", "words"),
    [
        ("unhealthy", "unhealthy", "0000:01:00.0 is unhealthy"),
        ("cordoned", "unhealthy", "`health --node a`"),
        ("held", "held", "a repartition holds 0000:01:00.0"),
    ],
)
def test_withdrawn_gpus(state, code, words, add_node, why):
    add_node("a", ("healthy", state))
    assert (why({GPU: 2}), words in why.text) == ([code], True)


def test_a_plugin_that_has_died(api, add_node, why):
    api.objects.patch(add_node("a"), {"status": {"allocatable": {GPU: "0"}}})
    assert why({GPU: 1}) == ["not-allocatable"]


def test_taints_cordons_and_nodes_that_are_down(api, add_node, why):
    node = add_node("a")
    taints = [
        {"key": "team", "value": "ml", "effect": e} for e in ("PreferNoSchedule", "NoSchedule")
    ]
    api.objects.patch(node, {"spec": {"taints": taints}})
    assert (why({GPU: 1}), "team=ml:NoSchedule" in why.text) == (["taint"], True)
    assert why({GPU: 1}, tolerations=[{"key": "team", "value": "web"}]) == ["taint"]
    assert why({GPU: 1}, tolerations=[{"key": "team", "value": "ml"}]) == ["gpus-fit"]
    api.objects.patch(node, {"spec": {"taints": None, "unschedulable": True}})
    assert why({GPU: 1}) == ["node-cordoned"]
    assert why({GPU: 1}, tolerations=[{"operator": "Exists"}]) == ["gpus-fit"]
    api.objects.patch(node, {"status": {"conditions": [{"type": "Ready", "status": "False"}]}})
    assert why({GPU: 1}) == ["node-not-ready"]


def test_selectors_affinity_and_gates(add_node, why):
    def needing(operator, *values):
        term = {"matchExpressions": [{"key": "cus", "operator": operator, "values": values}]}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        return why({GPU: 1}, affinity={"nodeAffinity": required})

    add_node("a", labels={"cus": "304"})
    assert why({GPU: 1}, nodeSelector={"cus": "38"}) == ["not-selected"]
    assert (
        needing("NotIn", "304")
        == needing("Lt", "100")
        == needing("DoesNotExist")
        == ["not-selected"]
    )
    assert needing("In", "304") == needing("Gt", "100") == needing("Exists") == ["gpus-fit"]
    assert why({GPU: 1}, schedulingGates=[{"name": "queue"}]) == ["gated"]
    assert why({"cpu": 1}) == ["no-request"]


def test_hami(api, add_node, add_pod, why):
    share = {GPU: 1, MEMORY: 300, CORES: 30}
    node = add_node("a")
    assert why(share, **HAMI) == ["no-hami"]

    def annotate(**annotations):
        patch = {f"hami.io/{key}": value for key, value in annotations.items()}
        api.objects.patch(node, {"metadata": {"annotations": patch}})

    annotate(**{"node-amd-register": json.dumps([CARD])})
    assert why(share) == ["wrong-scheduler"]
    assert why({MEMORY: 300, CORES: 30}, **HAMI) == ["no-gpu-count"]
    booked = {"hami.io/amd-devices-allocated": "A,AMD,500,50:;"}
    add_pod("first", share, {"phase": "Running"}, booked, nodeName="a")
    assert why(share, **HAMI) == ["gpus-fit"]
    assert why(share | {MEMORY: 501}, **HAMI) == ["no-room"]
    assert why({GPU: 1, MEMORY: 300}, **HAMI) == ["no-room", "no-gpucores"]
    assert "500 MiB and 50 CUs" in why.text
    annotate(**{"mutex.lock": "2020-01-01T00:00:00+08:00,ml,gone"})
    assert why(share, **HAMI) == ["hami-lock"]


def test_a_pod_that_has_a_node(why):
    message = "Allocate failed due to rpc error: desc = unknown device [b]x\x1b[2J"
    rejected = {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": message}
    assert why({GPU: 1}, status=rejected, nodeName="a") == ["rejected"]
    assert r"[b]x\x1b[2J" in why.text
    assert "second device plugin" in why.text
    pulling = [{"state": {"waiting": {"reason": "ImagePullBackOff"}}}]
    waiting = {"phase": "Pending", "containerStatuses": pulling}
    assert why({GPU: 1}, status=waiting, nodeName="a") == ["starting"]
    assert why({GPU: 1}, status={"phase": "Running"}, nodeName="a") == []


def test_a_pod_that_was_never_created(api, laptop, add_pod):
    def reasons(name):
        return [r["code"] for r in laptop("why", name, "-n", "ml", "-o", "json").json["reasons"]]

    add_pod("train", {GPU: 1}, namespace="ml")
    done = laptop("why", "trian", "-n", "ml")
    assert (done.code, "did you mean 'train'?" in done.err) == (2, True)
    for owner, message in (("web-5d4f", "exceeded quota: gpus"), ("job", "violates PodSecurity")):
        event = {"reason": "FailedCreate", "message": message, "involvedObject": {"name": owner}}
        api.objects.create("events", "ml", event)
    assert (reasons("deployment/web"), reasons("job")) == (["quota"], ["not-created"])
    full = {"hard": {f"requests.{GPU}": "2"}, "used": {f"requests.{GPU}": "2"}}
    api.objects.create("resourcequotas", "ml", {"status": full})
    assert reasons("bare") == ["quota"]


def test_requests_are_counted_as_the_scheduler_does():
    sidecar = container({GPU: 1}, restartPolicy="Always")
    spec = {"initContainers": [sidecar, container({GPU: 4})], "containers": [container({GPU: 2})]}
    assert demands.of_pod({"spec": spec}) == {GPU: 5}
    assert demands.of_pod({"spec": spec | {"containers": [container({GPU: 3})] * 2}}) == {GPU: 7}
    assert list(map(quantity, ("8", "16k", "1Ki", "2e3", "x"))) == [8, 16000, 1024, 2000, 0]
