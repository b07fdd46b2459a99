"""DICOM in and out. Knows nothing of models or jobs."""
