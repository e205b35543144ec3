"""Validating the camera, time, tracklet and box that are passed to `Gallery.add`."""

import json
import sqlite3
from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from typing import Any

import numpy as np

from agfreid.retrieval.entry import Entry, compute_key
from agfreid.retrieval.lookup import parse_name
from agfreid.retrieval.times import parse_time
from agfreid.utils.errors import UserError

MAX_TRACKLET_GAP = timedelta(minutes=10)


def parse_metadata(item_count: int, camera: Any, timestamp: Any, tracklet_id: Any, box: Any) -> list[dict[str, Any]]:
    """Return the `Entry` fields of each item. Each argument is one value for all items, or one value per item."""
    is_one_box = isinstance(box, Sequence | np.ndarray) and len(box) > 0 and np.isscalar(box[0])
    columns = {"camera": camera, "timestamp": timestamp, "tracklet_id": tracklet_id, "box": box}
    for name, value in columns.items():
        is_single = isinstance(value, str) or not isinstance(value, Iterable) or (name == "box" and is_one_box)
        columns[name] = values = [value] * item_count if is_single else list(value)
        if len(values) != item_count:
            raise UserError(f"{name} has {len(values):,} values for {item_count:,} images. Pass one, or one for each.")
    return [_parse_fields(*values) for values in zip(*columns.values(), strict=True)]


def check_tracklets_continue(connection: sqlite3.Connection, entries: Iterable[Entry]) -> None:
    """Raise `UserError` if `entries` would join a stored tracklet long before or after it.

    A tracker that restarts reuses its IDs, and pooling two people's features would hide both.
    """
    times: dict[tuple[str | None, int], list[int]] = {}
    for entry in entries:
        if entry.tracklet_key and not entry.dataset and (time := entry.recording_time) is not None:
            times.setdefault((entry.tracklet_id, entry.tracklet_key), []).append(time)
    gap = MAX_TRACKLET_GAP // timedelta(microseconds=1)
    statement = "SELECT 1 FROM entries WHERE tracklet_id = ? AND tracklet_key = ? AND recording_time"
    for tracklet, new_times in times.items():
        interval = (min(new_times) - gap, max(new_times) + gap)
        is_near = connection.execute(f"{statement} BETWEEN ? AND ?", (*tracklet, *interval)).fetchone()
        if not is_near and connection.execute(f"{statement} IS NOT NULL", tracklet).fetchone():
            raise UserError(
                f"tracklet_id={tracklet[0]!r} is stored for this camera at times more than "
                f"{MAX_TRACKLET_GAP.seconds // 60} minutes from the new images, so it may be another person's. Nothing "
                "was stored. If the tracker restarted, prefix its IDs with its start time."
            )


def _parse_fields(camera: Any, timestamp: Any, tracklet_id: Any, box: Any) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if camera is not None:
        fields["camera"] = parse_name(camera, "camera")
    if timestamp is not None:
        if not isinstance(timestamp, str | date):
            raise UserError(f"timestamp must be a datetime or an ISO 8601 string; got {timestamp!r:.100}.")
        fields["timestamp"] = parse_time(timestamp, "timestamp").isoformat()
    if tracklet_id is not None:
        fields["tracklet_id"] = parse_name(tracklet_id, "tracklet_id")
        fields["tracklet_key"] = compute_key(fields.get("camera"), fields["tracklet_id"])
    if box is not None:
        try:
            x1, y1, x2, y2 = (round(float(value), 2) for value in box)
            fields["box"] = json.dumps([x1, y1, x2, y2], allow_nan=False)
        except (TypeError, ValueError) as error:
            raise UserError(f"box must be four finite numbers, (x1, y1, x2, y2); got {box!r:.100}.") from error
    return fields
