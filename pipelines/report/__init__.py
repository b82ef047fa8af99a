"""Pages to look at: one for each scan, and an index for a cohort."""
