"""Holding a sliced container to its limits: the hook, the kernel's cap and the watchdog."""
