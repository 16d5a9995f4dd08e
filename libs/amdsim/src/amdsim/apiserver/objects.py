"""The API server's store: versioned objects, patches, selectors and label validation."""

import copy
import re
import threading
import time
import uuid
from collections.abc import Mapping
from typing import Any

Json = dict[str, Any]
Key = tuple[str, str, str]  # resource, namespace, name
_NAME = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_LABEL_KEY, _LABEL_VALUE = re.compile(rf"([a-z0-9.-]{{1,253}}/)?{_NAME}"), re.compile(f"({_NAME})?")


class Refused(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def merge(target: Any, patch: Any, strategic: bool) -> Any:
    if strategic and isinstance(patch, list) and patch and all("type" in item for item in patch):
        by_type = {item["type"]: item for item in target or []}
        by_type |= {item["type"]: merge(by_type.get(item["type"]), item, True) for item in patch}
        return [item for item in by_type.values() if item.get("$patch") != "delete"]
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = merge(merged.get(key), value, strategic)
    return merged


def matches(found: Json, query: Mapping[str, str]) -> bool:
    def field(path: str) -> Any:
        value: Any = found
        for part in path.split("."):
            value = (value or {}).get(part)
        return value or ""

    labels = found["metadata"].get("labels") or {}
    for selector, read in (("fieldSelector", field), ("labelSelector", labels.get)):
        for term in filter(None, query.get(selector, "").split(",")):
            key, operator, value = [*re.split("(!=|==|=)", term, maxsplit=1), "", ""][:3]
            holds = read(key) == value if operator else read(key.lstrip("!")) is not None
            if holds == (operator == "!=" or key.startswith("!")):
                return False
    return True


class Objects:
    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.history: list[tuple[str, Key, Json]] = []  # an object's version is its place here
        self._objects: dict[Key, Json] = {}

    def get(self, key: Key) -> Json:
        with self.changed:
            if key not in self._objects:
                raise Refused(404, f'{key[0]} "{key[2]}" not found')
            return copy.deepcopy(self._objects[key])

    def list(self, resource: str, namespace: str = "") -> list[Json]:
        with self.changed:
            return [
                self.get(k) for k in self._objects if k[0] == resource and namespace in ("", k[1])
            ]

    def create(self, resource: str, namespace: str, body: Json) -> Json:
        given = body.get("metadata", {})
        name = given.get("name") or given.get("generateName", "") + uuid.uuid4().hex[:5]
        made = {
            "uid": str(uuid.uuid4()),
            "creationTimestamp": time.strftime("%FT%TZ", time.gmtime()),
        }
        metadata = made | given | {"name": name} | ({"namespace": namespace} if namespace else {})
        with self.changed:
            if (resource, namespace, name) in self._objects:
                raise Refused(409, f'{resource} "{name}" already exists')
            return self._put("ADDED", (resource, namespace, name), body | {"metadata": metadata})

    def patch(self, key: Key, patch: Json, strategic: bool = False) -> Json:
        with self.changed:
            return self.update(key, merge(self.get(key), patch, strategic))

    def update(self, key: Key, new: Json) -> Json:
        with self.changed:
            old = self.get(key)
            for guard in ("resourceVersion", "uid"):
                if (
                    new["metadata"].setdefault(guard, old["metadata"][guard])
                    != old["metadata"][guard]
                ):
                    raise Refused(
                        409,
                        "the object has been modified; apply your changes to the latest version",
                    )
            return old if new == old else self._put("MODIFIED", key, new)

    def delete(self, key: Key) -> Json:
        with self.changed:
            last = self._put("DELETED", key, self.get(key))
            del self._objects[key]
            return last

    def _put(self, kind: str, key: Key, new: Json) -> Json:
        for label, value in (new["metadata"].get("labels") or {}).items():
            if not (_LABEL_KEY.fullmatch(label) and _LABEL_VALUE.fullmatch(value)):
                raise Refused(422, f"metadata.labels: Invalid value: {label}={value}")
        new = self._objects[key] = copy.deepcopy(new)
        new["metadata"]["resourceVersion"] = str(len(self.history) + 1)
        self.history.append((kind, key, new))
        self.changed.notify_all()
        return copy.deepcopy(new)
