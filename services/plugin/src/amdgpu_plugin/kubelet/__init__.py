"""Everything that speaks the kubelet's protocols."""
