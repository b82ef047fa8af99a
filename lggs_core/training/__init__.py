"""Training the network on simulated follow-ups of real brain images."""
