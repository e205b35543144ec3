"""The HTML page of a search result: a strip of crops for each tracklet."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

from agfreid.datasets.images import read_image
from agfreid.retrieval.entry import Entry, FileStatus
from agfreid.retrieval.match import STATUS_LABELS, Crop, Match, build_crop
from agfreid.retrieval.query import Query
from agfreid.retrieval.ranking import Candidate
from agfreid.retrieval.times import format_duration, format_time
from agfreid.utils.errors import UserError
from agfreid.visualization.page import encode_thumbnail, render


class Tile(NamedTuple):
    thumbnail: str | None  # a data URI
    path: str = ""
    caption: str = ""
    is_best: bool = False


def render_result_page(query: Query, matches: Sequence[Match], candidates: Sequence[Candidate], **texts: object) -> str:
    """Render search.html. `texts` are its `summary`, `notes` and `has_scores`."""
    strips = [
        [_build_tile(entry, candidate.thumbnails, entry == candidate.best_entry) for entry in candidate.entries]
        for candidate in candidates
    ]
    return render(
        "search.html",
        query_tracklet=query.tracklet,
        query_time=describe_time([build_crop(query.tracklet)], query.tracklet.video) if query.tracklet else "",
        query_tiles=list(map(_build_query_tile, query.previews)),
        results=list(zip(matches, strips, strict=True)),
        has_strips=any(match.tracklet_id or match.camera or match.timestamp for match in matches),
        describe_time=describe_time,
        describe_video=describe_video,
        status_labels=STATUS_LABELS,
        **texts,
    )


def describe_time(crops: Sequence[Crop], video: str | None) -> str:
    """Return the time of the first of `crops`, or else its position in `video`, or else an empty string."""
    timestamp = next((crop.timestamp for crop in crops if crop.timestamp), None)
    return format_time(timestamp) if timestamp else describe_video(crops, video)


def describe_video(crops: Sequence[Crop], video: str | None) -> str:
    if not video:
        return ""
    position = next((crop.video_time for crop in crops if crop.video_time is not None), None)
    return PurePath(video).name + ("" if position is None else f" at {format_duration(position)}")


def _build_tile(entry: Entry, thumbnails: Mapping[bytes, str], is_best: bool = False) -> Tile:
    crop = build_crop(entry)
    thumbnail = thumbnails.get(entry.path)
    if crop.path and entry.get_file_status() in (FileStatus.UNCHANGED, FileStatus.OUTDATED):
        thumbnail = _make_thumbnail(crop.path)
    caption = "" if crop.video_time is None else format_duration(crop.video_time)
    return Tile(thumbnail, crop.path or "", f"{crop.timestamp:%H:%M:%S}" if crop.timestamp else caption, is_best)


def _build_query_tile(preview: Entry | Path | str) -> Tile:
    if isinstance(preview, Entry):
        return _build_tile(preview, {})
    return Tile(preview) if isinstance(preview, str) else Tile(_make_thumbnail(preview), os.fspath(preview))


def _make_thumbnail(path: str | Path) -> str | None:
    """Return a data URI, or None if the file cannot be read."""
    try:
        return encode_thumbnail(read_image(path))
    except UserError:
        return None
