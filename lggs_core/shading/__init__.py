"""Receive shading: the smooth `gain` that evens it out, from a body-coil `prescan` or from the `image`."""
