"""Which cluster is meant. On a node, none is assumed."""

import os
from argparse import Namespace
from urllib.parse import quote

from amdcore import documents
from amdcore.errors import BadInput
from amdcore.host import Host
from amdcore.kube import Api, ApiError, Json
from amdgpuctl.fleet.nodes import Node


def kubeconfig(chosen: Namespace) -> str:
    if chosen.kubeconfig:
        if not os.path.isfile(chosen.kubeconfig):
            raise BadInput(f"--kubeconfig: {chosen.kubeconfig} is not a file")
        return str(chosen.kubeconfig)
    asked = chosen.as_plugin or chosen.context or chosen.node or chosen.selector or chosen.all_nodes
    if chosen.host_root or (Host().run_dir.exists() and not asked):
        raise BadInput(
            f"`{' '.join(chosen.path)}` needs a cluster, and on a node none is assumed: "
            "give --kubeconfig FILE"
        )
    paths = os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")
    if not any(map(os.path.isfile, paths.split(os.pathsep))):
        raise BadInput(f"no kubeconfig at {paths}: give --kubeconfig FILE, or set KUBECONFIG")
    return paths


def connect(chosen: Namespace) -> Api:
    api = Api(kubeconfig(chosen), chosen.context)
    api.client()
    return api


def namespace(chosen: Namespace) -> str:
    """The context's, as kubectl has it."""
    from kubernetes.config import kube_config

    merged = kube_config.KubeConfigMerger(kubeconfig(chosen)).config
    loader = kube_config.KubeConfigLoader(merged, active_context=chosen.context)
    return str(loader.current_context["context"].get("namespace") or "default")


def path(resource: str, name: str = "", namespace: str = "") -> str:
    within = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
    return f"/api/v1{within}/{resource}" + (f"/{quote(name, safe='')}" if name else "")


def find(api: Api, resource: str, name: str, namespace: str = "") -> Json | None:
    try:
        return api.call("get", path(resource, name, namespace))
    except ApiError as error:
        if error.status == 404:
            return None
        raise


def nodes(api: Api, selector: str | None = None) -> list[Node]:
    try:
        found = api.items(path("nodes"), {"labelSelector": selector} if selector else None)
    except ApiError as error:
        if error.status == 400 and selector:
            raise BadInput(f"--selector: {error}") from None
        raise
    return sorted(map(Node, found), key=lambda node: node.name)


def node(api: Api, name: str) -> Node:
    if found := find(api, "nodes", name):
        return Node(found)
    raise BadInput(documents.unknown("node", name, (other.name for other in nodes(api))))
