"""One module per command; `amdgpuctl.arguments` finds them."""
