"""Linking detections across frames, with ByteTrack."""

from collections.abc import Iterable, Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from agfreid.utils.errors import import_extra
from agfreid.video.sampling import SampledFrame

LOST_TRACK_SECONDS = 1.0  # After a longer gap, the person at the predicted position is too often another one.
BOX_BUFFER_RATIO = 0.3  # Boxes are matched enlarged: between two samples, a runner moves by more than a body's width.
CROSSING_START_IOU = 0.4
CROSSING_END_IOU = 0.2
MAX_CROSSING_SECONDS = 2.0  # People who overlap for longer are walking together, and still need crops.
UNTRACKED = -1


class TrackedBoxes(NamedTuple):
    """The people in one frame."""

    track_ids: np.ndarray  # (n,) integers. UNTRACKED marks a box that can only occlude others.
    boxes: np.ndarray  # (n, 4): x1, y1, x2, y2.
    scores: np.ndarray  # (n,) in [0, 1].


def track_people(
    detected_frames: Iterable[tuple[SampledFrame, np.ndarray]], sample_rate: float, min_score: float
) -> Iterator[tuple[SampledFrame, TrackedBoxes]]:
    """Assign track IDs to each frame's (n, 5) detections. Boxes under `min_score` continue tracks but are omitted."""
    supervision = import_extra("supervision", "video")
    trackers = import_extra("trackers", "video")
    max_gap_seconds = max(LOST_TRACK_SECONDS, 2 / sample_rate)
    tracker = trackers.ByteTrackTracker(
        lost_track_buffer=round(30 * max_gap_seconds),  # Its unit is 1/30 s.
        frame_rate=sample_rate,
        track_activation_threshold=min_score,
        high_conf_det_threshold=min_score,
        minimum_iou_threshold=0.2,
        iou=trackers.BIoU(BOX_BUFFER_RATIO),
    )
    splitter = _TrackSplitter(max_gap_seconds + 1 / sample_rate)
    for frame, detections in detected_frames:
        tracked = tracker.update(
            supervision.Detections(xyxy=detections[:, :4], confidence=detections[:, 4]), timestamp=frame.time
        )
        predicted = tracker.tracked_objects  # Includes the tracks that are hidden behind another.
        splitter.update(frame.time, predicted.tracker_id, supervision.box_iou_batch(predicted.xyxy, predicted.xyxy))
        confident = tracked[tracked.confidence >= min_score]
        track_ids = np.array([splitter.assign_segment_id(track_id) for track_id in confident.tracker_id], int)
        yield frame, TrackedBoxes(track_ids, confident.xyxy, confident.confidence)


class _TrackSplitter:
    """Renumbers a track after a crossing or a run of low-score boxes, where it often moves to another person.

    Two tracklets of one person cost a search little. One tracklet of two people misleads search and training.
    """

    def __init__(self, max_gap_seconds: float) -> None:
        self._max_gap_seconds = max_gap_seconds
        self._new_ids = count(1)
        self._segments: dict[int, tuple[int, float]] = {}  # By track ID: the new ID, and when it was last assigned.
        self._crossing_start_times: dict[int, float] = {}
        self._time = 0.0

    def update(self, time: float, track_ids: np.ndarray, ious: np.ndarray) -> None:
        """Take the (n,) IDs of all live tracks, and the (n, n) IoU of their boxes."""
        max_ious = (ious - np.eye(len(ious))).max(1, initial=0)
        old_start_times = self._crossing_start_times
        self._crossing_start_times = {
            track_id: old_start_times.get(track_id, time)
            for track_id, iou in zip(track_ids.tolist(), max_ious, strict=True)
            if iou > (CROSSING_END_IOU if track_id in old_start_times else CROSSING_START_IOU)
        }
        continued_ids = set(track_ids.tolist()) - (old_start_times.keys() ^ self._crossing_start_times.keys())
        self._segments = {
            track_id: (segment_id, last_time)
            for track_id, (segment_id, last_time) in self._segments.items()
            if track_id in continued_ids and time - last_time <= self._max_gap_seconds
        }
        self._time = time

    def assign_segment_id(self, track_id: int) -> int:
        """Return the ID of the track's current segment, or UNTRACKED during a crossing."""
        if (
            track_id == UNTRACKED
            or self._time - self._crossing_start_times.get(track_id, -np.inf) < MAX_CROSSING_SECONDS
        ):
            return UNTRACKED
        segment_id = self._segments[track_id][0] if track_id in self._segments else next(self._new_ids)
        self._segments[track_id] = (segment_id, self._time)
        return segment_id
