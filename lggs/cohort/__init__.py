"""Many scans in one run: subjects side by side, each one's visits in order, and nothing done twice."""
