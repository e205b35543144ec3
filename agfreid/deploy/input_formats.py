"""The conventions by which trackers convert 8-bit crops to float32 tensors of shape (batch, 3, height, width)."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from agfreid.utils.pixels import IMAGENET_MEAN, IMAGENET_STD


class FloatFormat(NamedTuple):
    """An input is (rgb - mean) / std for RGB in [0, 1], with its channels then reversed if `is_bgr`."""

    mean: tuple[float, ...] = (0, 0, 0)
    std: tuple[float, ...] = (1, 1, 1)
    is_bgr: bool = False

    def encode_images(self, images: np.ndarray) -> np.ndarray:
        """Convert uint8 RGB images of shape (batch, height, width, 3) to an input."""
        values = (images / 255 - self.mean) / self.std
        return (values[..., ::-1] if self.is_bgr else values).transpose(0, 3, 1, 2).astype(np.float32, order="C")

    def decode_input(self, values: Tensor) -> Tensor:
        """Convert an input to RGB in [0, 1]."""
        if self.is_bgr:
            values = values.flip(1)
        return values * values.new_tensor(self.std).view(1, 3, 1, 1) + values.new_tensor(self.mean).view(1, 3, 1, 1)


FLOAT_FORMATS = {
    "imagenet": FloatFormat(IMAGENET_MEAN, IMAGENET_STD),
    "unit": FloatFormat(),
    "bgr255": FloatFormat(std=(1 / 255,) * 3, is_bgr=True),
}
