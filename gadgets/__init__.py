"""The stream items, and the gadgets that turn readouts into images."""
