"""Keeping earlier exams and choosing one as the prior."""
