"""What segment.ipynb shows of a training."""

from kit.train.tasks.segmentation.display import Results

__all__ = ["Results"]
