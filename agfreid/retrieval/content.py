"""Detection of images that are not person crops of the stated modality."""

from enum import StrEnum

import numpy as np

from agfreid.datasets.modality_detection import detect_modality
from agfreid.structures.modality import Modality

MIN_FRAME_WIDTH = 160  # the narrowest common thermal sensor is 160 x 120
MIN_FRAME_ASPECT_RATIO = 1.2  # CIF, 352 x 288, is the squarest common video format


class ContentProblem(StrEnum):
    """The values complete the sentence "The image is ..."."""

    FULL_FRAME = "in landscape format, like a full camera frame and unlike a person crop"
    GRAYSCALE = "grayscale, like infrared and unlike visible images"


HINTS = {
    ContentProblem.FULL_FRAME: "Crop each person first, or pass --allow-landscape (allow_landscape=True) for crops.",
    ContentProblem.GRAYSCALE: (
        "Use --modality infrared or auto, or pass --allow-grayscale (allow_grayscale=True) for a monochrome visible "
        "camera."
    ),
}


def find_content_problems(image: np.ndarray, stated_modality: Modality | None) -> list[ContentProblem]:
    """Check a uint8 RGB `image` of shape (height, width, 3)."""
    height, width = image.shape[:2]
    problems = []
    if width >= max(MIN_FRAME_WIDTH, MIN_FRAME_ASPECT_RATIO * height):
        problems.append(ContentProblem.FULL_FRAME)
    if stated_modality is Modality.VISIBLE and detect_modality(image) is Modality.INFRARED:
        problems.append(ContentProblem.GRAYSCALE)
    return problems
