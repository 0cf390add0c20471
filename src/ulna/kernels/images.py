"""The input of a convolution, seen as a batch of images."""

import math
from collections.abc import Sequence

from ulna.core import frozen
from ulna.kernels.frame import unravel
from ulna.kernels.span import Span
from ulna.loops import Register


@frozen
class ImageBatch:
    """Where each image, line and pixel lies in memory. Each backend adds the way that its kernels read them."""

    batches: Sequence[tuple[int, int]]
    """The size and the stride of each batch axis."""
    lines: Span
    pixels: Span

    @property
    def count(self) -> int:
        return math.prod(size for size, _ in self.batches)

    def origin(self, image: Register) -> Register:
        """The offset of that image's first element."""
        indices = unravel(image, [size for size, _ in self.batches])
        offsets = (index * stride for index, (_, stride) in zip(indices, self.batches, strict=True))
        return sum(offsets, image.like(0))
