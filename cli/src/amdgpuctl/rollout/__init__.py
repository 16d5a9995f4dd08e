"""Takes a partition profile across a fleet, a few nodes at a time."""
