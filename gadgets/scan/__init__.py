"""What all gadgets share about the scan in hand: its header, flags, limits, findings and report."""
