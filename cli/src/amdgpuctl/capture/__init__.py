"""Saves what the driver shows of a node, so that a report from real hardware can become a test."""
