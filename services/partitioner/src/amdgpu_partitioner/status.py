"""How a request is made and answered on the Node object. Fleet tools build on this module."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from amdcore.proto.holds_pb2 import PartitionStatus

PROFILE_LABEL = "dcm.amd.com/gpu-config-profile"
STATE_LABEL = f"{PROFILE_LABEL}-state"
REQUEST_ANNOTATION = f"{PROFILE_LABEL}-request"
STATUS_ANNOTATION = f"{PROFILE_LABEL}-status"

IN_PROGRESS, SUCCESS, FAILURE = "in-progress", "success", "failure"
LABEL, HAMI, LOCAL = "label", "hami", "local"
ID_LIMIT, MESSAGE_LIMIT = 253, 2000

# The event reasons of AMD's config manager.
PARTITIONED = "SuccessfullyPartitioned"
UNCHANGED = "RequestedPartitionConfigAlreadyExists"
RETRYING = "PartitionRetrying"
FAILED = "PartitionFailure"
NO_FILE = "ConfigMapNotPresent"
BAD_FILE = "InvalidJSONInConfigMap"
DUPLICATE = "DuplicateProfileExists"
NO_PROFILE = "NonExistentProfile"
NO_GPU = "AMDSMIAPIFailure"
BAD_PROFILE = "InvalidProfileInfo"

_FIELDS = ("source", "profile", "request", "digest", "state", "reason", "message")


@dataclass(frozen=True)
class Refusal:
    """Why a request cannot be carried out. One that is `passing` is waited out."""

    reason: str
    message: str
    passing: bool = False


def as_dict(status: PartitionStatus) -> dict[str, str]:
    return {name: getattr(status, name) for name in _FIELDS}


def annotation(status: PartitionStatus) -> str:
    return json.dumps(as_dict(status))


def read(annotations: Mapping[str, str]) -> PartitionStatus | None:
    try:
        stated = json.loads(annotations[STATUS_ANNOTATION])
        return PartitionStatus(**{name: stated[name] for name in _FIELDS})
    except (KeyError, TypeError, ValueError, RecursionError):
        return None


def answer(annotations: Mapping[str, str], profile: str, request: str) -> PartitionStatus | None:
    """The status of that label and request id; None while the node speaks of another request."""
    found = read(annotations)
    if found and (found.source, found.profile, found.request) == (LABEL, profile, request):
        return found
    return None
