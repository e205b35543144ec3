"""Cutting tracks into tracklets of one modality, and keeping a few good crops of each in bounded memory."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from agfreid.video.sampling import SampledFrame
from agfreid.video.tracking import UNTRACKED, TrackedBoxes

MAX_GAP_SECONDS = 10.0
MAX_TRACKLET_SECONDS = 300.0  # Someone who stays for hours must still be found by a search for any of those hours.
BORDER_MARGIN = 2  # Pixels. A box this close to the frame's border probably shows part of a person.
BORDER_PENALTY = 0.4
MIN_RELATIVE_QUALITY = 0.5  # Of the tracklet's best crop.
MIN_RELATIVE_HEIGHT = 1 / 3
MIN_VISIBLE_FRACTION = 0.5  # Of a box, inside the frame.


class Crop(NamedTuple):
    frame_index: int
    time: float
    box: tuple[int, int, int, int]
    quality: float  # In [0, 1]: confident, unoccluded and whole.
    pixels: np.ndarray


class Tracklet:
    """Holds the best crop of each time bin. Bins double in length, so at most 2 * max_crops + 1 crops are held."""

    def __init__(self, track_id: int, first_frame: SampledFrame, max_crops: int) -> None:
        self.track_id = track_id
        self.modality = first_frame.modality
        self.start_time = self.end_time = first_frame.time
        self.box_count = 0
        self._max_crops = max_crops
        self._bin_seconds = 0.1
        self._crops: dict[int, Crop] = {}

    def add_crop(self, crop: Crop) -> None:
        """Offer `crop`, whose pixels may be a view of its frame."""
        self.box_count += 1
        self._keep_if_best(crop._replace(pixels=crop.pixels.copy()))
        while len(self._crops) > 2 * self._max_crops:
            crops, self._crops = self._crops.values(), {}
            self._bin_seconds *= 2
            for retained_crop in crops:
                self._keep_if_best(retained_crop)

    def select_crops(self) -> list[Crop]:
        """Return up to `max_crops` crops, spread over the tracklet, without those much worse than the best."""
        best = max(self._crops.values(), key=_compute_rank)
        crops = [
            crop
            for crop in self._crops.values()
            if crop.quality >= MIN_RELATIVE_QUALITY * best.quality
            and len(crop.pixels) >= MIN_RELATIVE_HEIGHT * len(best.pixels)
        ]
        groups = np.array_split(np.arange(len(crops)), min(len(crops), self._max_crops))
        return [max((crops[index] for index in group), key=_compute_rank) for group in groups]

    def _keep_if_best(self, crop: Crop) -> None:
        bin_index = int((crop.time - self.start_time) / self._bin_seconds)
        self._crops[bin_index] = max(self._crops.get(bin_index, crop), crop, key=_compute_rank)


def _compute_rank(crop: Crop) -> float:
    return crop.quality * len(crop.pixels) ** 0.5


class TrackletBuilder:
    def __init__(self, max_crops: int, min_height: int, min_box_count: int) -> None:
        """Tracklets with fewer than `min_box_count` usable boxes are dropped."""
        self._max_crops = max_crops
        self._min_height = min_height
        self._min_box_count = min_box_count
        self.box_count = 0  # Usable or not.
        self.small_box_count = 0
        self.outside_box_count = 0

    def build_tracklets(self, tracked_frames: Iterable[tuple[SampledFrame, TrackedBoxes]]) -> Iterator[Tracklet]:
        """Yield each tracklet once its track has ended, changed modality or reached the maximum duration."""
        return (tracklet for tracklet in self._cut_tracks(tracked_frames) if tracklet.box_count >= self._min_box_count)

    def _cut_tracks(self, tracked_frames: Iterable[tuple[SampledFrame, TrackedBoxes]]) -> Iterator[Tracklet]:
        open_tracklets: dict[int, Tracklet] = {}
        previous_time = 0.0
        for frame, tracked in tracked_frames:
            for track_id, tracklet in list(open_tracklets.items()):
                if (
                    tracklet.modality is not frame.modality
                    or previous_time - tracklet.end_time > MAX_GAP_SECONDS
                    or frame.time - tracklet.start_time >= MAX_TRACKLET_SECONDS
                ):
                    yield open_tracklets.pop(track_id)
            for track_id, crop in self._cut_crops(frame, tracked):
                tracklet = open_tracklets.setdefault(track_id, Tracklet(track_id, frame, self._max_crops))
                tracklet.end_time = frame.time
                tracklet.add_crop(crop)
            previous_time = frame.time
        yield from open_tracklets.values()

    def _cut_crops(self, frame: SampledFrame, tracked: TrackedBoxes) -> Iterator[tuple[int, Crop]]:
        if not len(tracked.boxes):
            return
        self.box_count += len(tracked.boxes)
        height, width = frame.pixels.shape[:2]
        boxes = tracked.boxes.round().clip(0, (width, height, width, height)).astype(int)
        areas = _compute_areas(boxes[:, :2], boxes[:, 2:])
        is_outside = areas < MIN_VISIBLE_FRACTION * _compute_areas(tracked.boxes[:, :2], tracked.boxes[:, 2:])
        overlaps = _compute_areas(
            np.maximum(boxes[:, None, :2], boxes[None, :, :2]), np.minimum(boxes[:, None, 2:], boxes[None, :, 2:])
        )
        np.fill_diagonal(overlaps, 0)
        is_at_border = np.hstack([boxes[:, :2], (width, height) - boxes[:, 2:]]).min(1) <= BORDER_MARGIN
        qualities = tracked.scores * (1 - overlaps.max(1) / areas.clip(1)) * np.where(is_at_border, BORDER_PENALTY, 1)
        for index in np.flatnonzero(tracked.track_ids != UNTRACKED):
            x1, y1, x2, y2 = boxes[index].tolist()
            if is_outside[index]:
                self.outside_box_count += 1
            elif y2 - y1 < self._min_height:
                self.small_box_count += 1
            elif 0 < x2 - x1 <= y2 - y1:  # A wider box is a head and shoulders, a group, or no person.
                crop = Crop(
                    frame.frame_index, frame.time, (x1, y1, x2, y2), qualities[index], frame.pixels[y1:y2, x1:x2]
                )
                yield int(tracked.track_ids[index]), crop


def _compute_areas(top_left: np.ndarray, bottom_right: np.ndarray) -> np.ndarray:
    return (bottom_right - top_left).clip(0).prod(-1)
