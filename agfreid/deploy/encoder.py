"""Appearance features of the boxes in a video frame, for trackers."""

import numpy as np
from numpy.typing import ArrayLike

from agfreid.datasets.images import as_rgb
from agfreid.datasets.modality_detection import AUTO, detect_modality, parse_modality_option
from agfreid.engine.inference import Embedder
from agfreid.utils.errors import UserError


class BoxEncoder:
    """Maps a frame and its boxes to one feature per box.

    Args:
        model: The result of `load_model`.
        modality: "visible", "infrared", or "auto" to detect it in each frame.
    """

    def __init__(self, model: Embedder, modality: str = AUTO) -> None:
        if not isinstance(model, Embedder):
            raise UserError(f"`model` must be the result of agfreid.load_model(checkpoint); got {model!r}.")
        self.model = model
        self.modality = parse_modality_option(modality)

    def __call__(self, frame: np.ndarray, boxes: ArrayLike) -> np.ndarray:
        """Compute the features of a frame's boxes.

        Args:
            frame: A uint8 BGR array of shape (height, width, 3), as OpenCV decodes it, or a (height, width) gray one.
            boxes: (n, 4) pixel coordinates x1, y1, x2, y2. They are clipped to the frame and rounded outward.

        Returns:
            A float32 array of shape (n, model.width). A box that has no area inside the frame, or a coordinate that
            is not finite, gives a row of zeros, whose similarity to every feature is 0.
        """
        if not isinstance(frame, np.ndarray):
            raise UserError(f"`frame` must be a NumPy array; got {type(frame).__name__}. Check that it was decoded.")
        pixels = as_rgb(frame, "bgr")
        coordinates = _parse_boxes(boxes)
        height, width = pixels.shape[:2]
        clipped = coordinates.clip(0, [width, height, width, height])
        is_valid = np.isfinite(coordinates).all(1) & (clipped[:, 2:] > clipped[:, :2]).all(1)
        starts = np.floor(clipped[is_valid, :2]).astype(int)
        stops = np.ceil(clipped[is_valid, 2:]).astype(int)
        crops = [pixels[y1:y2, x1:x2] for (x1, y1), (x2, y2) in zip(starts, stops, strict=True)]
        # The whole frame decides, because a crop of a person in gray clothes may contain no color.
        modality = detect_modality(pixels) if self.modality is None else self.modality
        features = np.zeros((len(coordinates), self.model.width), np.float32)
        features[is_valid] = self.model.embed(crops, modality, color_order="rgb")
        return features


def _parse_boxes(boxes: ArrayLike) -> np.ndarray:
    try:
        coordinates = np.asarray(boxes, np.float64)
    except (TypeError, ValueError) as error:
        raise UserError(f"`boxes` must be an (n, 4) array of numbers on the CPU: {error}") from error
    if coordinates.shape[:1] == (0,):
        return np.empty((0, 4))
    if coordinates.shape[1:] != (4,):
        raise UserError(
            f"`boxes` must have shape (n, 4); got {coordinates.shape}. Pass one row of x1, y1, x2, y2 per box, "
            "such as detections[:, :4]."
        )
    return coordinates
