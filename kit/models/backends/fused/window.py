"""Where a convolution's filter lies on its input."""

from dataclasses import dataclass
from typing import Self

from timm.layers import Conv2dSame, get_same_padding
from torch import Tensor, nn


@dataclass(frozen=True)
class Window:
    size: int
    stride: int
    padding: int | None
    """None is TensorFlow's, which is uneven and depends on the input."""

    @classmethod
    def of(cls, conv: nn.Module) -> Self | None:
        """None unless it is a plain convolution with a square filter."""
        if type(conv) not in (nn.Conv2d, Conv2dSame) or isinstance(conv.padding, str):
            return None
        pairs = conv.kernel_size, conv.stride, conv.padding
        if conv.dilation != (1, 1) or conv.padding_mode != "zeros" or any(a != b for a, b in pairs):
            return None
        size, stride, padding = (pair[0] for pair in pairs)
        return cls(size, stride, None if type(conv) is Conv2dSame else padding)

    @property
    def is_centred(self) -> bool:
        return self.size % 2 == 1 and self.padding in (None, self.size // 2)

    @property
    def takes_patches(self) -> bool:
        """Whether it sees each pixel once."""
        return self.size == self.stride and self.padding == 0

    def pads(self, inputs: Tensor) -> list[int]:
        """Above and to the left of a map of shape (images, height, width, channels)."""
        return [self.both_pads(side) // 2 for side in inputs.shape[1:3]]

    def output(self, inputs: Tensor) -> list[int]:
        """Its height and width."""
        padded = (side + self.both_pads(side) for side in inputs.shape[1:3])
        return [(side - self.size) // self.stride + 1 for side in padded]

    def both_pads(self, side: int) -> int:
        if self.padding is None:
            return get_same_padding(side, self.size, self.stride, 1)
        return 2 * self.padding


POINT = Window(1, 1, 0)
