"""The stream items, and the gadgets that turn readouts into images."""

import lggs_core  # noqa: F401 (it refuses an unsupported system)
