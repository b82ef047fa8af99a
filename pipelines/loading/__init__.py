"""From pipeline XML to a checked chain of gadgets."""
