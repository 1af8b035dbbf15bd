"""What the fused layers have in common.

A layer takes and gives a contiguous FP16 tensor of shape (images, height, width, channels). None
waits for the GPU, so all can be captured as a CUDA graph. Each has a function `takes`, which is
true only of modules that do exactly what it does: a subclass or another activation is not taken.
"""

from timm.layers import BatchNormAct2d
from torch import Tensor, nn

from kit.models.backends.fused.background import Background
from kit.models.backends.fused.kernels import FusedKernels
from kit.models.backends.fused.window import POINT, Window


class Layer:
    skips_background = False

    def __init__(self, kernels: FusedKernels, channels: int, conv: nn.Module | None = None) -> None:
        """`channels` are its input's, and `conv` is its one convolution that is wider than 1x1."""
        self.kernels, self.channels = kernels, channels
        self.window = (conv and Window.of(conv)) or POINT

    def __call__(self, inputs: Tensor, background: Background | None = None) -> Tensor:
        """`background` is as the output sees it."""
        raise NotImplementedError


def is_absent(block: nn.Module, *names: str) -> bool:
    """Earlier releases of timm lack some of these parts altogether."""
    parts = (getattr(block, name, None) for name in names)
    return all(part is None or type(part) is nn.Identity for part in parts)


def is_batch_norm(norm: nn.Module, activation: type[nn.Module] = nn.SiLU) -> bool:
    plain = type(norm) is BatchNormAct2d and norm.affine and norm.track_running_stats
    return plain and type(norm.act) is activation and is_absent(norm, "drop")


def is_dense(conv: nn.Module, window: Window | None = None) -> bool:
    """A convolution from whole octets to whole octets, of any window unless one is given."""
    own = Window.of(conv)
    if own is None or window not in (None, own):
        return False
    return conv.groups == 1 and conv.in_channels % 8 == conv.out_channels % 8 == 0


def is_depthwise(conv: nn.Module, *filters: tuple[int, int]) -> bool:
    """With one of these sizes and strides."""
    window = Window.of(conv)
    if not (window and window.is_centred and (window.size, window.stride) in filters):
        return False
    return conv.groups == conv.in_channels == conv.out_channels
