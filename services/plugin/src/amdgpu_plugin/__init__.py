"""The device plugin: advertises and allocates GPUs, and labels the node."""
