"""`lggs prepare`: fully sampled visits as training data, split by patient."""
