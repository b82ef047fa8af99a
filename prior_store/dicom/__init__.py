"""DICOM series as exams, in both directions."""
