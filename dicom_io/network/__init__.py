"""DICOM networking: the listener and the sender."""
