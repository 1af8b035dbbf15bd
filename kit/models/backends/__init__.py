"""A file or a folder for each way to run a model."""
