"""The features of a query: images to embed, or a tracklet that the gallery holds."""

from __future__ import annotations  # Embedder is imported only for type checking, because it imports torch.

import os
import sqlite3
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from agfreid.datasets.images import as_rgb, read_image, resize_image, scan_images
from agfreid.datasets.modality_detection import detect_modality
from agfreid.retrieval.content import ContentProblem, find_content_problems
from agfreid.retrieval.database import ENTRY_COLUMNS, GalleryDatabase, find_entry
from agfreid.retrieval.entry import Entry, FileStatus
from agfreid.retrieval.lookup import find_tracklet_key
from agfreid.retrieval.memory_images import is_memory_image
from agfreid.retrieval.paths import format_lines, is_path, to_absolute_path, to_list
from agfreid.retrieval.ranking import MAX_LISTED_CROP_COUNT, read_thumbnails
from agfreid.retrieval.tracklet_sources import TrackletTables
from agfreid.structures.modality import Modality
from agfreid.utils.errors import UserError
from agfreid.utils.sequences import sample_evenly
from agfreid.visualization.page import encode_thumbnail

if TYPE_CHECKING:
    from agfreid.engine.inference import Embedder

MAX_QUERY_IMAGE_COUNT = 1000


class Query(NamedTuple):
    """The images of one identity.

    Attributes:
        features: (image_count, width).
        modality: The images' modality.
        paths: The path of each image, or None for an image in memory.
        previews: For the page, the entry or path of each file, or the data URI of an image in memory.
        warnings: Problems with the images.
        tracklet: One of the entries, if the query is a stored tracklet.
    """

    features: np.ndarray
    modality: Modality
    paths: list[str | None]
    previews: list[Entry | Path | str]
    warnings: list[str]
    tracklet: Entry | None = None


def embed_query(
    model: Embedder, database: GalleryDatabase, images: Any, stated_modality: Modality | None, color_order: str | None
) -> Query:
    """Embed the `images` argument of `Gallery.search`."""
    items, skipped_paths = _list_items(images)
    recorded_modalities = _find_recorded_modalities(database, items) if stated_modality is None else {}
    problem_counts: Counter[ContentProblem] = Counter()
    modality_counts: Counter[Modality] = Counter()
    resized_images = []
    previews: list[Entry | Path | str] = []
    for index, item in enumerate(items):
        pixels = read_image(item) if is_path(item) else as_rgb(item, color_order)
        problem_counts.update(find_content_problems(pixels, stated_modality))
        modality = recorded_modalities.get(index, stated_modality)
        modality_counts[detect_modality(pixels) if modality is None else modality] += 1
        resized_images.append(resize_image(pixels, model.size, model.interpolation))
        previews.append(item if is_path(item) else encode_thumbnail(pixels))
    modality = _get_only_modality(modality_counts)
    warnings = [
        f"{count} of {len(items)} query image(s) are {problem}, so the similarities may be meaningless."
        for problem, count in problem_counts.items()
    ]
    if skipped_paths:
        warnings.append(
            f"Skipped {len(skipped_paths):,} query file(s) in no supported image format:{format_lines(skipped_paths)}"
        )
    features = model.embed(resized_images, modality, color_order="rgb")
    return Query(features, modality, [os.fspath(item) if is_path(item) else None for item in items], previews, warnings)


def read_tracklet_query(
    database: GalleryDatabase,
    connection: sqlite3.Connection,
    tracklet_id: str,
    cameras: Sequence[str],
    stated_modality: Modality | None,
) -> Query:
    """Read the stored features of a tracklet, evenly sampled if it has more than `MAX_QUERY_IMAGE_COUNT`."""
    key = find_tracklet_key(connection, tracklet_id, cameras, "Add --tracklet-camera (tracklet_camera=)")
    statement = (
        f"SELECT modality, row, {ENTRY_COLUMNS} FROM entries WHERE tracklet_id = ? AND tracklet_key = ? "
        "ORDER BY recording_time, video_time, row"
    )
    records = connection.execute(statement, (tracklet_id, key)).fetchall()
    records = [record for record in records if stated_modality in (None, record[0])]
    if not records:
        raise UserError(f"Tracklet {tracklet_id!r} has no {stated_modality} image. Omit --modality.")
    modality = _get_only_modality(Counter(Modality(bool(record[0])) for record in records))
    records = sample_evenly(records, MAX_QUERY_IMAGE_COUNT)
    entries = [Entry(*fields) for _, _, *fields in records]
    features = database.features[modality].map_rows(database.count_rows(connection, modality))
    shown_entries = sample_evenly(entries, MAX_LISTED_CROP_COUNT)
    thumbnails = read_thumbnails(connection, shown_entries)
    return Query(
        features=features[[record[1] for record in records]],
        modality=modality,
        paths=[os.fsdecode(entry.path) if entry.has_file else None for entry in entries],
        previews=[thumbnails.get(entry.path, entry) for entry in shown_entries],
        warnings=[],
        tracklet=entries[0],
    )


def _list_items(images: Any) -> tuple[list[Any], list[Path]]:
    """Return the image files and in-memory images, and the files that are in no image format."""
    items: list[Any] = []
    skipped_paths = []
    for image in to_list(images):
        if is_path(image):
            to_absolute_path(image, "images")
            image_paths, other_paths = scan_images(image)
            items += image_paths
            skipped_paths += other_paths
        elif is_memory_image(image):
            items.append(image)
        else:
            raise UserError(f"A query image must be a path, a NumPy array or a PIL image; got {type(image).__name__}.")
    if not 1 <= len(items) <= MAX_QUERY_IMAGE_COUNT:
        raise UserError(
            f"A query must have 1 to {MAX_QUERY_IMAGE_COUNT} images of one identity; got {len(items):,}."
            + (f" Files in no supported image format:{format_lines(skipped_paths)}" if skipped_paths else "")
        )
    return items, skipped_paths


def _find_recorded_modalities(database: GalleryDatabase, items: Sequence[Any]) -> dict[int, Modality]:
    """Return, by index, the modalities that the gallery or a tracklets.csv records. They may have been stated."""
    modalities = {}
    unindexed = {}
    with database.begin() as connection:
        for index, item in enumerate(items):
            if is_path(item):
                path = os.fsencode(os.path.abspath(item))
                modality, entry = find_entry(connection, path)
                if modality is not None and entry and entry.get_file_status() is not FileStatus.CHANGED:
                    modalities[index] = modality
                else:
                    unindexed[index] = Entry(path, 0, 0, len(path))
    tables = TrackletTables([entry.path for entry in unindexed.values()], [])
    for index, entry in zip(unindexed, tables.annotate_entries(unindexed.values())[0], strict=True):
        if entry.listed_modality is not None:
            modalities[index] = Modality(entry.listed_modality)
    return modalities


def _get_only_modality(counts: Counter[Modality]) -> Modality:
    if len(counts) > 1:
        raise UserError(
            f"A query must be in one modality; got {counts[Modality.VISIBLE]} visible and {counts[Modality.INFRARED]} "
            "infrared image(s). Search with each group separately, or state the modality with --modality."
        )
    return next(iter(counts))
