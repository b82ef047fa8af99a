"""The paper's experiments at compact size: `python -m benchmarks.paper`."""
