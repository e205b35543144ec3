"""Telling infrared from visible images by their chroma.

An infrared image is gray up to a color cast that is the same in every pixel. In a visible image the chroma varies
from pixel to pixel, even if the person wears gray. False-color thermal images are detected as visible.
"""

from typing import Any

import numpy as np

from agfreid.structures.modality import Modality

AUTO = "auto"
MODALITY_CHOICES = (AUTO, *map(str, Modality))

# Chroma is (red - green, blue - green), in 8-bit levels.
MAX_COLOR_CAST = 10  # Video encoding gives monochrome cameras a uniform tint.
MAX_CHROMA_NOISE = 1  # Rounding in the conversion from YUV.
MAX_COLORED_FRACTION = 0.1  # Leaves room for a colored timestamp. Crops of people in gray measure 0.14 or more.
# A video codec leaves a few levels of chroma until the next key frame, and a whole scene has more color than a crop.
MAX_FRAME_CHROMA_NOISE = 3
GRID_SIZE = 32


def parse_modality_option(value: str | Modality | None) -> Modality | None:
    """Return the stated modality, or None if `value` is "auto" or None."""
    return None if value is None or value == AUTO else Modality.parse(value)


def detect_modality(image: np.ndarray, max_chroma_noise: float = MAX_CHROMA_NOISE) -> Modality:
    """Return the modality of a uint8 RGB array of shape (height, width, 3).

    A pixel is gray if its chroma is within `max_chroma_noise` 8-bit levels of the cast. The default suits a crop.
    """
    grid = sample_grid(image.transpose(2, 0, 1)[None])
    (colored_fraction,) = compute_colored_fraction(grid.astype(np.float32, order="C"), max_chroma_noise)
    return Modality.VISIBLE if colored_fraction > MAX_COLORED_FRACTION else Modality.INFRARED


def sample_grid(images: Any) -> Any:
    """Subsample an (n, 3, height, width) array or tensor to about `GRID_SIZE` rows and columns."""
    height, width = images.shape[2:]
    return images[:, :, :: max(1, height // GRID_SIZE), :: max(1, width // GRID_SIZE)]


def compute_colored_fraction(images: Any, max_chroma_noise: float = MAX_CHROMA_NOISE) -> Any:
    """Compute the fraction of pixels whose chroma differs from the image's color cast.

    Uses only float arithmetic, `abs`, `clip` and `mean`, so that it runs in NumPy and PyTorch and exports to ONNX.

    Args:
        images: A float array or tensor of shape (n, 3, height, width), RGB in [0, 255].
        max_chroma_noise: The difference from the cast, in 8-bit levels, up to which a pixel is gray.

    Returns:
        Fractions of shape (n,). An image is visible if its fraction exceeds `MAX_COLORED_FRACTION`.
    """
    red, green, blue = images[:, 0:1], images[:, 1:2], images[:, 2:3]
    chroma = (red - green, blue - green)
    is_neutral = _is_below(abs(chroma[0]), MAX_COLOR_CAST) * _is_below(abs(chroma[1]), MAX_COLOR_CAST)
    # A channel that is clipped to 0 or 255 loses the cast, as in a hot body or a black border.
    has_cast = is_neutral
    for channel in (red, green, blue):
        has_cast = has_cast * _is_below(abs(channel - 127.5), 126.5)
    matches_cast = has_cast
    for component in chroma:
        color_cast = _average_pixels(component * has_cast) / (_average_pixels(has_cast) + 1e-6)
        matches_cast = matches_cast * _is_below(abs(component - color_cast), max_chroma_noise)
    return (1 - is_neutral + has_cast - matches_cast).mean((1, 2, 3))


def _is_below(values: Any, limit: float) -> Any:
    """Return 1 up to `limit` and 0 from `limit + 1`. The ramp between them keeps rounding errors small."""
    return (limit + 1 - values).clip(0, 1)


def _average_pixels(values: Any) -> Any:
    return values.mean((2, 3), keepdims=True)
