"""The unrolled network, its configuration and its weights."""
