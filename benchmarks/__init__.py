"""Benchmarks. Each module with a `run(peer)` gives rows of (what, measured, target)."""
