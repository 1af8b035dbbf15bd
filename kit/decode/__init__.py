"""From a DICOM file to its stored values."""
