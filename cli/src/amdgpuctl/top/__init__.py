"""A live view of who uses a node's GPUs."""
