"""Keeping earlier exams and choosing one as the prior."""

import lggs_core  # noqa: F401 (it refuses an unsupported system)
