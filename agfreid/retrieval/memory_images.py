"""Adding arrays and PIL images to a gallery, which keeps a thumbnail of each in place of a file."""

from __future__ import annotations  # Embedder is imported only for type checking, because it imports torch.

import hashlib
import json
import time
from collections.abc import Collection, Sequence
from itertools import batched
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image

from agfreid.datasets.images import as_rgb
from agfreid.datasets.modality_detection import detect_modality
from agfreid.retrieval.content import HINTS, ContentProblem, find_content_problems
from agfreid.retrieval.database import GalleryDatabase
from agfreid.retrieval.entry import MEMORY_PREFIX, Entry, compute_key
from agfreid.retrieval.store import put_entries
from agfreid.structures.modality import Modality
from agfreid.utils.errors import UserError
from agfreid.visualization.page import encode_thumbnail

if TYPE_CHECKING:
    from agfreid.engine.inference import Embedder

COMMIT_SIZE = 256
GENERATED_ID_LENGTH = 12


class MemoryImage(NamedTuple):
    image: np.ndarray | Image.Image
    modality: Modality
    entry: Entry


def is_memory_image(value: Any) -> bool:
    return isinstance(value, np.ndarray | Image.Image)


def inspect_images(
    images: Sequence[Any],
    metadata: Sequence[dict[str, Any]],
    stated_modality: Modality | None,
    color_order: str | None,
    allowed_problems: Collection[ContentProblem],
) -> tuple[list[MemoryImage], list[str]]:
    """Return the distinct usable `images`, and an error message for each unusable one."""
    usable = {}
    errors = []
    for index, (image, fields) in enumerate(zip(images, metadata, strict=True)):
        if not is_memory_image(image):
            raise UserError(
                f"images must be all paths, or all arrays and PIL images; images[{index}] is a {type(image).__name__}."
            )
        pixels = as_rgb(image, color_order)
        modality = detect_modality(pixels) if stated_modality is None else stated_modality
        problems = [key for key in find_content_problems(pixels, stated_modality) if key not in allowed_problems]
        if problems:
            errors.append(f"images[{index}] is {problems[0]}. {HINTS[problems[0]]}")
            continue
        digest = hashlib.sha256(json.dumps([pixels.shape, fields]).encode() + pixels.tobytes()).hexdigest()
        entry = Entry(MEMORY_PREFIX + digest[:32].encode(), 0, time.time_ns(), 0, **fields)
        if entry.tracklet_id is None:  # With no path and no ID, nothing could select it for removal.
            entry = entry._replace(tracklet_id=digest[:GENERATED_ID_LENGTH], tracklet_key=compute_key(digest))
        usable[entry.path] = MemoryImage(image, modality, entry)
    return list(usable.values()), errors


def store_images(
    database: GalleryDatabase, model: Embedder, images: Sequence[MemoryImage], color_order: str | None
) -> int:
    """Embed and store `images`, and return their number. An equal image with equal metadata is replaced."""
    stored_count = 0
    for modality in Modality:
        for chunk in batched((item for item in images if item.modality == modality), COMMIT_SIZE, strict=False):
            pixels = [as_rgb(item.image, color_order) for item in chunk]
            entries = [item.entry for item in chunk]
            thumbnails = {entry.path: encode_thumbnail(image) for entry, image in zip(entries, pixels, strict=True)}
            features = model.embed(pixels, modality, color_order="rgb")
            stored_count += put_entries(database, entries, features, modality, thumbnails)
    return stored_count
