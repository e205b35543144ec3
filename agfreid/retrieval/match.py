"""The ranked items of a search result."""

import json
import os
from datetime import datetime
from typing import NamedTuple

from agfreid.evaluation.verification import Threshold
from agfreid.retrieval.entry import Entry, FileStatus
from agfreid.retrieval.ranking import Candidate
from agfreid.structures.modality import Modality

Box = tuple[float, float, float, float]

STATUS_LABELS = {
    FileStatus.UNCHANGED: "",
    FileStatus.CHANGED: "file changed since indexing",
    FileStatus.MISSING: "file missing",
    FileStatus.OUTDATED: "outdated feature",
}


class Crop(NamedTuple):
    """One image of a match. `path` is None for an image from memory, and so is any other unknown field."""

    path: str | None
    timestamp: datetime | None
    video_time: float | None
    box: Box | None


class Match(NamedTuple):
    """A ranked tracklet, or an image that is in none. An unknown field is None.

    Attributes:
        rank: The position in the ranking, from 1.
        similarity: The mean over all pairs of a query image and one of its images.
        path: Its image that is most similar to the query. None for an image from memory.
        above_threshold: None without a threshold, and for a changed or outdated file.
        file_status: That of `path`, or "changed" if any of `crops` has changed.
        camera: The camera's name.
        timestamp: The time of its first image.
        tracklet_id: The tracklet's ID.
        end_timestamp: The time of its last image.
        modality: Its modality.
        score: The value that is ranked: `similarity`, made comparable across modalities if both are searched.
        image_count: The number of its images.
        video: The video that `path` was cut from.
        video_time: The position of `path` in the video, in seconds.
        box: The position of `path` in its frame, (x1, y1, x2, y2).
        crops: Up to ten of its images, in order of time.
    """

    rank: int
    similarity: float
    path: str | None
    above_threshold: bool | None
    file_status: FileStatus = FileStatus.UNCHANGED
    camera: str | None = None
    timestamp: datetime | None = None
    tracklet_id: str | None = None
    end_timestamp: datetime | None = None
    modality: Modality | None = None
    score: float | None = None
    image_count: int = 1
    video: str | None = None
    video_time: float | None = None
    box: Box | None = None
    crops: tuple[Crop, ...] = ()


def build_match(rank: int, candidate: Candidate, score: float, threshold: Threshold | None) -> Match:
    """Check `candidate` against its files, and `score` against `threshold`."""
    entry = candidate.best_entry
    statuses = {other: other.get_file_status() for other in candidate.entries}
    status = FileStatus.CHANGED if FileStatus.CHANGED in statuses.values() else statuses[entry]
    is_comparable = status in (FileStatus.UNCHANGED, FileStatus.MISSING)
    best_crop = build_crop(entry)
    crops = tuple(map(build_crop, candidate.entries))
    timestamps = [crop.timestamp for crop in crops if crop.timestamp]
    return Match(
        rank=rank,
        similarity=candidate.similarity,
        path=best_crop.path,
        above_threshold=score >= threshold.similarity if threshold and is_comparable else None,
        file_status=status,
        camera=entry.camera,
        timestamp=min(timestamps, default=None),
        tracklet_id=entry.tracklet_id,
        end_timestamp=max(timestamps, default=None),
        modality=candidate.modality,
        score=score,
        image_count=candidate.image_count,
        video=entry.video,
        video_time=entry.video_time,
        box=best_crop.box,
        crops=crops,
    )


def build_crop(entry: Entry) -> Crop:
    return Crop(
        path=os.fsdecode(entry.path) if entry.has_file else None,
        timestamp=datetime.fromisoformat(entry.timestamp) if entry.timestamp else None,
        video_time=entry.video_time,
        box=tuple(json.loads(entry.box)) if entry.box else None,
    )
