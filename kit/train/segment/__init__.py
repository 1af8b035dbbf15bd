"""Where released notebooks look for the display of a segmentation."""
