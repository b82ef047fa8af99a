"""Raw files: reading one, and listing many."""
