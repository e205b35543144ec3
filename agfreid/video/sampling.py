"""Choosing the frames to process, and assigning each its modality."""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from agfreid.datasets.modality_detection import MAX_FRAME_CHROMA_NOISE, detect_modality
from agfreid.structures.modality import Modality
from agfreid.utils.errors import UserError
from agfreid.video.decoding import Frame, Video

MAX_SKIPPED_FRAMES = 32  # Retained between two samples, to locate a change of modality.
# Hysteresis while a codec may retain chroma from before the switch to infrared. It must end, or a gray scene would
# never return to visible.
HYSTERESIS_CHROMA_NOISE = 5
HYSTERESIS_SECONDS = 10.0
TIME_TOLERANCE = 2e-3  # Seconds. Matroska rounds timestamps to milliseconds.


class SampledFrame(NamedTuple):
    frame_index: int
    time: float  # Seconds. If the frame rate is unknown, frames are one sampling interval apart.
    pixels: np.ndarray  # uint8 RGB, (height, width, 3).
    modality: Modality


class FrameSampler:
    """Samples a video by time, so that a variable frame rate does not change the density."""

    def __init__(self, video: Video, sample_rate: float, modality: Modality | None) -> None:
        """`sample_rate` is in frames per second. If `modality` is None, it is detected in each sampled frame."""
        self._video = video
        self._sample_rate = sample_rate
        self._stated_modality = modality
        self.frame_count = 0  # Decoded so far.
        self.modality_starts: list[tuple[int, Modality]] = []  # The first frame index of each run of one modality.

    def sample_frames(self, select_frame: Callable[[int, float, bool], bool] | None = None) -> Iterator[SampledFrame]:
        """Yield the first frame of each sampling interval, or those for which `select_frame(index, time, is_first)`."""
        skipped_frames: deque[Frame] = deque(maxlen=MAX_SKIPPED_FRAMES if self._stated_modality is None else 0)
        previous_interval_index = -1
        hysteresis_end_time = 0.0
        errors: deque[UserError] = deque(maxlen=1)
        error_count = 0
        for frame in self._video.frames:
            self.frame_count += 1
            time = frame.frame_index / self._sample_rate if frame.time is None else frame.time
            interval_index = int((time + TIME_TOLERANCE) * self._sample_rate)
            is_first = interval_index != previous_interval_index
            if not (select_frame(frame.frame_index, time, is_first) if select_frame else is_first):
                skipped_frames.append(frame)
                continue
            try:
                pixels = frame.load_pixels()
            except UserError as error:  # One damaged image in a directory of frames.
                errors.append(error)
                error_count += 1
                continue
            previous_modality = self.modality_starts[-1][1] if self.modality_starts else None
            max_noise = HYSTERESIS_CHROMA_NOISE if time < hysteresis_end_time else MAX_FRAME_CHROMA_NOISE
            modality = detect_modality(pixels, max_noise) if self._stated_modality is None else self._stated_modality
            if modality is not previous_modality:
                self.modality_starts.append((_find_change([*skipped_frames, frame], modality, max_noise), modality))
                hysteresis_end_time = time + HYSTERESIS_SECONDS if modality is Modality.INFRARED else 0
            previous_interval_index = interval_index
            skipped_frames.clear()
            yield SampledFrame(frame.frame_index, time, pixels, modality)
        if errors and not self.modality_starts:
            raise errors[0]
        if errors:
            self._video.warnings.append(f"Unreadable frames were skipped: {error_count}. The last: {errors[0]}")


def _find_change(frames: list[Frame], modality: Modality, max_chroma_noise: float) -> int:
    """Return the frame index at which `modality` starts. The last of `frames` is known to have it."""

    def has_changed(frame: Frame) -> bool:
        try:
            return detect_modality(frame.load_pixels(), max_chroma_noise) is modality
        except UserError:
            return False

    return frames[bisect_left(frames, True, hi=len(frames) - 1, key=has_changed)].frame_index
