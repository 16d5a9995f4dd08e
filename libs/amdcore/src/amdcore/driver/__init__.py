"""Readers of the amdgpu driver's files. None opens a device node or wakes a GPU."""
