"""Training the network on brain images and raw scans, with real or simulated earlier visits."""
