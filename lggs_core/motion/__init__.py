"""Rigid motion of the head between the shots of a scan: finding it, and undoing it."""
