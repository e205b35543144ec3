"""Extracting one video: decode, sample, detect, track, and select crops."""

from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import datetime, timedelta
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

import cv2

from agfreid.datasets.modality_detection import MAX_FRAME_CHROMA_NOISE, detect_modality, parse_modality_option
from agfreid.datasets.tracklet_table import CropRecord
from agfreid.structures.modality import Modality
from agfreid.utils.progress import make_progress_bar
from agfreid.video.decoding import Video
from agfreid.video.detection import Detector, detect_people, mark_changed_frames
from agfreid.video.mot_file import TrackFile
from agfreid.video.output import OutputDataset, VideoRecord, format_tracklet_id
from agfreid.video.sampling import FrameSampler, SampledFrame
from agfreid.video.settings import Settings
from agfreid.video.tracking import TrackedBoxes, track_people
from agfreid.video.tracklets import Tracklet, TrackletBuilder

JPEG_QUALITY = 95
MIN_DETECTED_BOXES = 2  # After the detection that starts a track. Shorter tracks are mostly false detections.


class DetectorRun(NamedTuple):
    detector: Detector
    batch_size: int
    journal_path: Path
    min_score: float


def extract_video(
    video: Video,
    people: DetectorRun | TrackFile,
    settings: Settings,
    record: VideoRecord,
    dataset: OutputDataset,
    title: str,
) -> None:
    """Stage the tracklets of `video` in `dataset`, and fill in the results of `record`. `title` labels the progress."""
    stated_modality = parse_modality_option(settings.modality)
    sampler = FrameSampler(video, settings.sample_rate, stated_modality)
    min_box_count = 1 if isinstance(people, TrackFile) else MIN_DETECTED_BOXES
    builder = TrackletBuilder(settings.max_crops, settings.min_height, min_box_count)
    with ExitStack() as stack:
        bar = stack.enter_context(make_progress_bar(title, total=video.frame_count))
        tracked_frames: Iterable[tuple[SampledFrame, TrackedBoxes]]
        if isinstance(people, TrackFile):
            frames = sampler.sample_frames(partial(people.select_frame, interval=1 / settings.sample_rate))
            tracked_frames = ((frame, people.get_boxes(frame.frame_index)) for frame in frames)
        else:
            marked_frames = mark_changed_frames(sampler.sample_frames())
            marked_frames = stack.enter_context(_iterate_in_background(marked_frames, people.batch_size))
            detected_frames = detect_people(marked_frames, people.detector, people.batch_size, people.journal_path)
            tracked_frames = track_people(detected_frames, settings.sample_rate, people.min_score)

        def report_progress() -> Iterator[tuple[SampledFrame, TrackedBoxes]]:
            for frame, boxes in tracked_frames:
                bar.update(frame.frame_index + 1 - bar.n)
                yield frame, boxes

        def generate_crops() -> Iterator[tuple[CropRecord, bytes]]:
            tracklets = builder.build_tracklets(report_progress())
            if stated_modality is None:
                tracklets = map(_correct_modality, tracklets)
            yield from _encode_crops(tracklets, record, video.has_times)
            record.frame_count = sampler.frame_count
            record.modality_starts = [(index, str(modality)) for index, modality in sampler.modality_starts]
            record.warnings = [*video.warnings, *_explain_missing_people(record, builder, people, settings)]

        dataset.stage_video(record, generate_crops())


@contextmanager
def _iterate_in_background[T](items: Iterator[T], lookahead: int) -> Iterator[Iterator[T]]:
    """Advance `items` on a thread, so that decoding overlaps with detection. `items` must not yield None."""
    pool = ThreadPoolExecutor(1)
    try:
        results = pool.map(next, repeat(items), repeat(None), buffersize=lookahead)
        yield iter(partial(next, results), None)
    finally:
        pool.shutdown(cancel_futures=True)


def _correct_modality(tracklet: Tracklet) -> Tracklet:
    """Mark `tracklet` as visible if most of its crops are. By day, a frame of asphalt has too little color to tell."""
    if tracklet.modality is Modality.INFRARED:
        modalities = [detect_modality(crop.pixels, MAX_FRAME_CHROMA_NOISE) for crop in tracklet.select_crops()]
        if modalities.count(Modality.VISIBLE) > len(modalities) / 2:
            tracklet.modality = Modality.VISIBLE
    return tracklet


def _encode_crops(
    tracklets: Iterable[Tracklet], record: VideoRecord, has_times: bool
) -> Iterator[tuple[CropRecord, bytes]]:
    start_time = datetime.fromisoformat(record.start_time) if record.start_time and has_times else None
    segment_counts: Counter[int] = Counter()
    for tracklet in tracklets:
        tracklet_id = format_tracklet_id(record.video_id, tracklet.track_id, segment_counts[tracklet.track_id])
        segment_counts[tracklet.track_id] += 1
        modality = str(tracklet.modality)
        record.tracklet_counts[modality] = record.tracklet_counts.get(modality, 0) + 1
        for crop in tracklet.select_crops():
            record.crop_count += 1
            row = CropRecord(
                path=f"train/{modality}/{tracklet_id}/{crop.frame_index:06}.jpg",
                tracklet_id=tracklet_id,
                camera=record.camera,
                modality=tracklet.modality,
                timestamp=start_time and start_time + timedelta(seconds=round(crop.time, 3)),
                video=record.path,
                frame_index=crop.frame_index,
                video_time=crop.time if has_times else None,
                box=crop.box,
            )
            pixels = cv2.cvtColor(crop.pixels, cv2.COLOR_RGB2BGR)
            yield row, cv2.imencode(".jpg", pixels, (cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY))[1].tobytes()


def _explain_missing_people(
    record: VideoRecord, builder: TrackletBuilder, people: DetectorRun | TrackFile, settings: Settings
) -> Iterator[str]:
    if isinstance(people, TrackFile):
        if people.frame_count > record.frame_count:
            yield f"The tracks run to frame {people.frame_count}, but the video has {record.frame_count} frames."
        if builder.outside_box_count > builder.box_count / 10:
            yield (
                f"{builder.outside_box_count} of {builder.box_count} boxes lie mostly outside the frame. Check that "
                "the tracks are left, top, width and height, in pixels of this video when it is upright."
            )
    if record.crop_count:
        return
    if builder.small_box_count > builder.box_count / 2:
        yield f"{builder.small_box_count} boxes of people were under --min-height, {settings.min_height} pixels."
    elif builder.box_count:
        yield "The tracks were too short, or their boxes were wider than high. For fast people, raise --sample-rate."
    else:
        yield "No person was found."
