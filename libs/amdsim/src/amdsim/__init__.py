"""A simulated node: the amdgpu driver's files, a kubelet and an API server."""
