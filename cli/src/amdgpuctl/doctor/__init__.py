"""Follows a GPU from the PCI bus to the scheduler, and names where it gets lost."""
