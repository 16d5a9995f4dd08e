"""Explains why a pod has no GPU."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Reason:
    code: str
    message: str
    remedy: str
    nodes: tuple[str, ...] = ()
    warning: bool = False  # it does not by itself keep the pod from running
