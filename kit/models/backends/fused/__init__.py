"""timm's EfficientNet and ConvNeXt blocks in the kit's own kernels, wherever they stand.

`network.py` finds the blocks. Every module here but `kernels.py` loads PyTorch.
"""

from kit.system.errors import UnavailableError


class NothingToFuseError(UnavailableError):
    """The network is of other blocks. That is no fault, so it gets no note."""
