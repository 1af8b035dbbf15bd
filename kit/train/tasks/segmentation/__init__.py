"""Segmentation and regression on patches, in 2-D and 3-D. Importing this loads no PyTorch."""
