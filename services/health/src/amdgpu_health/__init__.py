"""The health checker: a verdict on each GPU."""
