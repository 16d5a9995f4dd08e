"""What the services share: the GPU model, the driver's files, contracts and plumbing."""

import os

# gRPC's core otherwise writes a line of its own to stderr whenever a peer goes away.
os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
