"""A stand-in API server on loopback, for tests that must run without root or a cluster."""

from amdsim.apiserver.server import ApiServer

__all__ = ["ApiServer"]
