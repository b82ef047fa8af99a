"""The mathematics of LGGS on tensors, shared by live scans and training."""

import sys

# The store and cohorts need POSIX. Every other package imports this one first.
if sys.platform not in ("linux", "darwin"):
    raise ImportError(f"lggs runs on Linux and macOS, not on {sys.platform}; on Windows, use WSL 2")
