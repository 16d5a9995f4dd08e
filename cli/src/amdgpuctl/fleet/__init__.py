"""The cluster's side of amdgpuctl: finding it, reading its nodes, and running commands on them."""
