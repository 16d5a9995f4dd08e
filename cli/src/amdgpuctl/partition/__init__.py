"""The verbs of `amdgpuctl partition` that work on the node itself."""
