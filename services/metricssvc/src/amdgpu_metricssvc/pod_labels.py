"""Fetches the labels of the pods on GPUs, and only while ExtraPodLabels asks for some."""

import time
from urllib.parse import quote

from amdcore import kube, logs
from amdcore.cell import changes, wait_for_event
from amdcore.errors import Failure
from amdgpu_metricssvc.cache import Sources

log = logs.get(__name__)
_REFRESH = 60.0


async def follow(api: kube.Api, sources: Sources) -> None:
    fetched: dict[tuple[str, str, str], float] = {}  # when, by namespace, name and UID
    with changes(sources.view, sources.config) as changed:
        while True:
            grants = sources.view.value.grants.grants if sources.config.value.pod_labels else ()
            pods = {(grant.namespace, grant.pod, grant.pod_uid) for grant in grants if grant.pod}
            now, known = time.monotonic(), sources.pod_labels.value
            fetched = {p: t for p, t in fetched.items() if p in pods and now - t < _REFRESH}
            found = {pod[:2]: known[pod[:2]] for pod in pods if pod[:2] in known}
            for pod in pods - fetched.keys():
                fetched[pod] = now
                path = f"/api/v1/namespaces/{quote(pod[0], '')}/pods/{quote(pod[1], '')}"
                try:
                    answer = await api.request("get", path)
                    found[pod[:2]] = answer.get("metadata", {}).get("labels") or {}
                except Failure as failure:
                    if getattr(failure, "status", None) != 404:
                        log.standing("pods", str(failure))
            sources.pod_labels.set(found)
            await wait_for_event(changed, _REFRESH if pods else None)
