"""DICOM networking, by DIMSE and by DICOMweb."""
