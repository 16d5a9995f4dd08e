"""What the services share: the GPU model, the driver's files, contracts and plumbing."""
