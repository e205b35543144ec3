"""The record of one indexed image."""

import hashlib
import json
import os
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from agfreid.datasets.images import DECODER_VERSION
from agfreid.retrieval.times import to_microseconds

MEMORY_PREFIX = b"memory:"  # No absolute path starts with it.


class FileStatus(StrEnum):
    """Whether a stored feature still describes the file at its path."""

    UNCHANGED = "unchanged"
    CHANGED = "changed"  # The size or modification time differs from the indexed one.
    MISSING = "missing"
    OUTDATED = "outdated"  # An earlier image decoder, which may have read other pixels, produced the feature.


class Entry(NamedTuple):
    """An image at the time it was indexed. The fields are columns of the `entries` table.

    Attributes:
        path: The absolute path, as bytes because a file name need not be valid text. For an image from memory,
            `MEMORY_PREFIX` and a digest.
        size: The file size in bytes.
        modified: The modification time, or the time at which an image from memory was added, in nanoseconds.
        source_length: The length of the prefix of `path` that was passed to `index`.
        decoder_version: The version of the image decoder.
        camera: The camera's name.
        timestamp: The recording time, in ISO 8601 with an offset.
        tracklet_id: The tracklet's name, which another camera or dataset may also use.
        tracklet_key: The number that the entries of one tracklet share.
        box: The JSON list [x1, y1, x2, y2], in the frame's pixels.
        video: The video's path.
        video_time: The position in the video, in seconds.
        dataset: The directory of the tracklets.csv that lists the image.
        listed_modality: The modality in that table.
        location_key: A hash of the tracklet's position in its video, which a new ID, camera or time leaves unchanged.
    """

    path: bytes
    size: int
    modified: int
    source_length: int
    decoder_version: int = DECODER_VERSION
    camera: str | None = None
    timestamp: str | None = None
    tracklet_id: str | None = None
    tracklet_key: int | None = None
    box: str | None = None
    video: str | None = None
    video_time: float | None = None
    dataset: bytes | None = None
    listed_modality: int | None = None
    location_key: int | None = None

    @property
    def source(self) -> bytes:
        """The file or directory argument through which the image was found."""
        return self.path[: self.source_length]

    @property
    def has_file(self) -> bool:
        return not self.path.startswith(MEMORY_PREFIX)

    @property
    def recording_time(self) -> int | None:
        """`timestamp` in microseconds since the Unix epoch."""
        return to_microseconds(datetime.fromisoformat(self.timestamp)) if self.timestamp else None

    def inherit_metadata(self, stored: Entry) -> Entry:
        """Keep what `stored`, the earlier entry of this path, knows and this entry does not."""
        if self.dataset:
            return self
        if not self.is_same_file(stored):
            return self._replace(camera=self.camera or stored.camera)
        return Entry._make(old if new is None else new for new, old in zip(self, stored, strict=True))

    def is_same_file(self, other: Entry) -> bool:
        return (self.path, self.size, self.modified) == (other.path, other.size, other.modified)

    def get_file_status(self) -> FileStatus:
        if not self.has_file:
            return FileStatus.UNCHANGED
        try:
            status = os.stat(self.path)
        except OSError, ValueError:
            return FileStatus.MISSING
        if (status.st_size, status.st_mtime_ns) != (self.size, self.modified):
            return FileStatus.CHANGED
        return FileStatus.UNCHANGED if self.decoder_version == DECODER_VERSION else FileStatus.OUTDATED


def compute_key(*parts: object) -> int:
    """Hash JSON values to a nonzero int64."""
    return int.from_bytes(hashlib.sha256(json.dumps(parts).encode()).digest()[:8], signed=True) or 1
