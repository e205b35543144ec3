"""Attaching the rows of tracklets.csv to the image files that are being indexed or searched for."""

import json
import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from agfreid.datasets.tracklet_table import TABLE_NAME, CropRecord, read_tracklet_table
from agfreid.retrieval.entry import Entry, compute_key

CROP_DIRECTORY_NAME = "train"


class TrackletTables:
    """Reads the tables that describe some sources, and looks up files in them.

    Args:
        sources: Files and directories. The table of a dataset applies to those inside its `train` directory.
        found_paths: The files below `sources` that are not images. Every tracklets.csv among them applies.
    """

    def __init__(self, sources: Iterable[bytes], found_paths: Iterable[Path]) -> None:
        self._resolve_directory = cache(os.path.realpath)
        directories = {source if os.path.isdir(source) else os.path.dirname(source) for source in sources}
        candidates = {path.parent.resolve() for path in found_paths if path.name == TABLE_NAME}
        for directory in directories:
            path = Path(os.fsdecode(directory)).resolve()
            candidates |= {parent.parent for parent in (path, *path.parents) if parent.name == CROP_DIRECTORY_NAME}
        self._datasets = sorted(path for path in candidates if os.path.isfile(path / TABLE_NAME))
        self._crop_prefixes = tuple(os.fsencode(path / CROP_DIRECTORY_NAME) + b"/" for path in self._datasets)

    def annotate_entries(self, entries: Iterable[Entry]) -> tuple[list[Entry], list[Entry]]:
        """Return the entries to index, with their metadata, and the crops that their dataset's table omits.

        An omitted crop, such as one of an unfinished extraction, has no camera or time by which to remove it. It is
        indexed only if it or its own directory is the source.
        """
        entries = list(entries)
        if not self._datasets:
            return entries, []
        indices: dict[bytes, list[int]] = {}
        for index, entry in enumerate(entries):
            indices.setdefault(self._locate_file(entry.path), []).append(index)
        for dataset in self._datasets:
            dataset_path = os.fsencode(dataset)
            keys = compute_tracklet_keys(dataset)
            for record in read_tracklet_table(dataset / TABLE_NAME):
                for index in indices.get(self._locate_file(dataset_path + b"/" + os.fsencode(record.path)), ()):
                    if record.tracklet_id in keys:  # The table may have grown between the two passes.
                        fields = _convert_record(record) | keys[record.tracklet_id]
                        entries[index] = entries[index]._replace(dataset=dataset_path, **fields)
        listed: list[Entry] = []
        omitted: list[Entry] = []
        for entry in entries:
            is_unnamed = not entry.dataset and entry.source_length < len(os.path.dirname(entry.path))
            is_omitted = is_unnamed and self._locate_file(entry.path).startswith(self._crop_prefixes)
            (omitted if is_omitted else listed).append(entry)
        return listed, omitted

    def _locate_file(self, path: bytes) -> bytes:
        directory, _, name = path.rpartition(b"/")
        return self._resolve_directory(directory) + b"/" + name


def compute_tracklet_keys(dataset: Path) -> dict[str, dict[str, Any]]:
    """Return the `tracklet_key` and `location_key` of each tracklet ID in the table of the resolved path `dataset`.

    Another dataset may use the same ID, so the keys include the first crop's frame and box.
    """
    first_records: dict[str, CropRecord] = {}
    for record in read_tracklet_table(dataset / TABLE_NAME):
        first = first_records.setdefault(record.tracklet_id, record)
        if (record.frame_index or 0, record.path) < (first.frame_index or 0, first.path):
            first_records[record.tracklet_id] = record
    keys = {}
    for name, first in first_records.items():
        position = (first.frame_index, first.box)
        video_name = os.path.basename(first.video)  # Without its directory, since footage is moved to archives.
        location_key = compute_key(video_name if video_name and first.box else (str(dataset), name), position)
        timestamp = first.timestamp and first.timestamp.timestamp()
        tracklet_key = compute_key(name, first.camera, timestamp, position, None if first.box else str(dataset))
        keys[name] = {"tracklet_key": tracklet_key, "location_key": location_key}
    return keys


def _convert_record(record: CropRecord) -> dict[str, Any]:
    return {
        "camera": record.camera,
        "timestamp": record.timestamp and record.timestamp.isoformat(),
        "tracklet_id": record.tracklet_id,
        "box": record.box and json.dumps(record.box),
        "video": record.video or None,
        "video_time": record.video_time,
        "listed_modality": int(record.modality),
    }
