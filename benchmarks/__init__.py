"""Scripts that measure speed, memory and error: `python -m benchmarks.NAME`."""

import pipelines  # noqa: F401  (before PyTorch, whose threads then wait as they do for users)
