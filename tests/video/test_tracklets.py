import tracemalloc

import numpy as np

from agfreid.structures.modality import Modality
from agfreid.video.sampling import SampledFrame
from agfreid.video.tracking import UNTRACKED, TrackedBoxes
from agfreid.video.tracklets import TrackletBuilder

BOX = (40, 10, 70, 90)


def build_tracklets(boxes_by_frame):
    """Frames are 0.2 s apart, and each is a dict from track ID to box."""
    tracked_frames = (
        (
            SampledFrame(index, index / 5, np.zeros((100, 100, 3), np.uint8), Modality.VISIBLE),
            TrackedBoxes(np.array(list(boxes)), np.array(list(boxes.values()), float), np.ones(len(boxes))),
        )
        for index, boxes in enumerate(boxes_by_frame)
    )
    return TrackletBuilder(max_crops=8, min_height=48, min_box_count=1).build_tracklets(tracked_frames)


def test_occluded_cut_off_small_and_wide_boxes_are_not_kept():
    frames = [{1: BOX, UNTRACKED: (45, 10, 75, 90)}, {1: (-5, 10, 25, 90)}, {1: (40, 10, 50, 40)}, {1: (5, 10, 95, 70)}]
    (tracklet,) = build_tracklets([*frames, {1: BOX}, {1: BOX}])
    assert [crop.frame_index for crop in tracklet.select_crops()] == [4, 5]


def test_track_id_that_returns_after_a_gap_starts_a_new_tracklet():
    assert len(list(build_tracklets([{1: BOX}, *[{}] * 10, {1: BOX}]))) == 1
    assert len(list(build_tracklets([{1: BOX}, *[{}] * 60, {1: BOX}]))) == 2


def test_long_track_is_cut_and_covered_in_bounded_memory():
    tracemalloc.start()
    try:
        first, second = build_tracklets([{1: BOX}] * 1600)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 100 * 80 * 30 * 3  # The size of 100 crops.
    assert (first.start_time, second.start_time) == (0, 300)
    times = [crop.time for crop in first.select_crops()]
    assert len(times) == 8
    assert np.diff([0, *times, 300]).max() < 300 / 4
