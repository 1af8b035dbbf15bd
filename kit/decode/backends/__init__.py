"""A file for each library that decodes."""
