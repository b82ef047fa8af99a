"""Scans that arrive as MRD messages: from a client, from Gadgetron, or on a pipe."""
