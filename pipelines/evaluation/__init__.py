"""`lggs evaluate`: fully sampled visits, undersampled after the fact and scored against themselves."""
