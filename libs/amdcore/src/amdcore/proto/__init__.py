"""Stubs of every gRPC contract, written by proto/generate.py."""
