"""The mathematics of LGGS on tensors, shared by live scans and training."""
