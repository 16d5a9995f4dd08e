"""A stand-in kubelet that speaks the real device plugin and PodResources protocols."""

from amdsim.kubelet.manager import Kubelet
from amdsim.kubelet.pods import Container, Pod, Rejected

__all__ = ["Container", "Kubelet", "Pod", "Rejected"]
