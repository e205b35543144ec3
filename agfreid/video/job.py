"""Extracting many videos into one dataset. A finished video is skipped, and a bad one stops no other."""

import hashlib
import os
import re
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from agfreid.utils.errors import UserError
from agfreid.utils.files import PathLike
from agfreid.utils.text import escape_control_characters
from agfreid.video.decoding import Video, compute_content_digest, open_video
from agfreid.video.detection import Detector
from agfreid.video.extraction import DetectorRun, extract_video
from agfreid.video.file_names import parse_start_time
from agfreid.video.mot_file import TrackFile, find_track_file
from agfreid.video.output import OutputDataset, VideoRecord
from agfreid.video.settings import DEFAULT_MIN_SCORE, Settings, check_positive, format_flag
from agfreid.video.sources import VideoSource, find_sources

COMMIT_INTERVAL_SECONDS = 60  # A commit rewrites the whole table.
MAX_LISTED_ERRORS = 20


class DetectorLoadError(UserError):
    """Ends the job, since every other video would fail too."""


def extract_tracklets(
    videos: PathLike | Iterable[PathLike],
    output_directory: PathLike,
    *,
    detector: str | Detector | None = None,
    tracks: PathLike | None = None,
    device: str | None = None,
    batch_size: int | None = None,
    overwrite: bool = False,
    report: Callable[[str], object] = print,
    **options: Any,
) -> list[VideoRecord]:
    """Write the people in `videos` to `output_directory`, as an `Unlabeled` dataset with a `tracklets.csv`.

    Args:
        videos: Video files, directories of them, or directories of frames.
        output_directory: A new or empty directory, or one that this function wrote.
        detector: A hub model, a model directory, or a function that maps a list of uint8 RGB frames
            (height, width, 3) to one array (n, 5) each: x1, y1, x2, y2 in pixels, and a score in [0, 1].
        tracks: A MOTChallenge file, or a directory with one per video. It replaces the detector and the tracker.
        device: The detector's: "cpu", "cuda" or "cuda:N". The default is a GPU if there is one.
        batch_size: Frames per call of the detector.
        overwrite: Extract finished videos again.
        report: Receives a summary of each video.
        options: The fields of `Settings`, which are the other flags of `extract-tracklets`. None is the default.

    Returns:
        A record per video, including those that an earlier call finished.

    Raises:
        UserError: If a video is unusable, after the others have been stored.
    """
    stated_options = {name: value for name, value in options.items() if value is not None}
    for name in stated_options.keys() & {"modality", "start_time", "timezone"}:
        stated_options[name] = str(stated_options[name])
    if detector is not None:
        stated_options["detector"] = detector if isinstance(detector, str) else _get_function_name(detector)
    settings = Settings(**stated_options)
    check_positive("batch_size", batch_size)
    if tracks is not None and detector is not None:
        raise UserError("--tracks replaces the detector. Pass either --tracks or --detector.")
    dataset = OutputDataset(Path(os.path.abspath(output_directory)))
    sources = find_sources([videos] if isinstance(videos, str | os.PathLike) else videos, dataset.directory)
    if len(sources) > 1 and settings.start_time:
        raise UserError(f"--start-time describes one video; got {len(sources)}. Run the command for each.")
    if len(sources) > 1 and tracks is not None and not os.path.isdir(tracks):
        raise UserError(
            f"--tracks {tracks} is not a directory. For {len(sources)} videos, pass one with a file for each."
        )

    job = _Job(dataset, settings, set(stated_options), detector, device, batch_size, overwrite)
    records, errors = [], []
    with dataset.open():
        commit_time = time.monotonic()
        for number, source in enumerate(sources, 1):
            title = escape_control_characters(f"[{number}/{len(sources)}] {source.path.name}")
            try:
                track_path = None if tracks is None else find_track_file(Path(tracks), source, sources)
                record, is_new = job.process_video(source, track_path, title)
            except DetectorLoadError:
                raise
            except UserError as error:
                errors.append(str(error))
                report(f"{title}: failed")
                continue
            records.append(record)
            report(f"{title}: {_format_summary(record, is_new)}")
            if time.monotonic() - commit_time > COMMIT_INTERVAL_SECONDS:
                dataset.commit()
                commit_time = time.monotonic()
    if errors:
        header = f"{len(errors)} of {len(sources)} videos failed, and the others are in {output_directory}."
        raise UserError("\n".join([header, *errors[:MAX_LISTED_ERRORS]] if len(sources) > 1 else errors))
    return records


class _Job:
    def __init__(
        self,
        dataset: OutputDataset,
        settings: Settings,
        stated_names: set[str],
        detector: str | Detector | None,
        device: str | None,
        batch_size: int | None,
        overwrite: bool,
    ) -> None:
        self._dataset = dataset
        self._settings = settings
        self._stated_names = stated_names
        self._custom_detector = detector if callable(detector) else None
        self._device = device
        self._batch_size = batch_size
        self._overwrite = overwrite

    @cached_property
    def _detector(self) -> Detector:
        if self._custom_detector:
            return self._custom_detector
        from agfreid.video.hub_detector import HubDetector  # Deferred: it imports torch.

        try:
            return HubDetector(self._settings.detector, self._device)
        except UserError as error:
            raise DetectorLoadError(str(error)) from error

    def process_video(self, source: VideoSource, track_path: Path | None, title: str) -> tuple[VideoRecord, bool]:
        """Return the video's record, and whether it was extracted now."""
        content_digest = compute_content_digest(source.path)
        track_file = TrackFile(track_path, self._settings.person_class) if track_path else None
        settings = replace(self._settings, tracks=track_file.digest if track_file else None)
        previous = self._find_record(source.path, content_digest)
        if previous and not self._overwrite:
            self._check_same_settings(source, previous, settings)
            return previous, False
        with open_video(source.path, settings.frame_rate, settings.parse_timezone()) as video:
            record = _create_record(source, video, content_digest, settings)
            previous = previous or self._find_shorter_version(record)
            record.replaced_video_id = previous.video_id if previous else None
            people = track_file or self._prepare_detector(content_digest)
            extract_video(video, people, settings, record, self._dataset, title)
        # A hub model's detections are kept for --overwrite. A function or a directory may change under its name.
        if isinstance(people, DetectorRun) and (self._custom_detector or os.path.isdir(settings.detector)):
            people.journal_path.unlink()
        return record, True

    def _prepare_detector(self, content_digest: str) -> DetectorRun:
        settings = self._settings
        key = _hash_values(content_digest, settings.detector, settings.sample_rate, settings.frame_rate)
        batch_size = self._batch_size or getattr(self._detector, "batch_size", None) or 1
        min_score = settings.min_score or getattr(self._detector, "min_score", None) or DEFAULT_MIN_SCORE
        return DetectorRun(self._detector, batch_size, self._dataset.get_journal_path(key[:16]), min_score)

    def _find_record(self, path: Path, content_digest: str) -> VideoRecord | None:
        """Find the record of this content at this path, or at a path from which it has been moved."""
        records = [record for record in self._dataset.records.values() if record.content_digest == content_digest]
        for record in sorted(records, key=lambda record: not os.path.exists(record.path)):
            if not os.path.exists(record.path) or path.samefile(record.path):
                return record
        return None

    def _find_shorter_version(self, record: VideoRecord) -> VideoRecord | None:
        """Find the record of a file that has grown since. A new recording under an old name is another video."""
        if record.first_frame_digest is None:
            return None
        for other in self._dataset.records.values():
            if (other.path, other.first_frame_digest) == (record.path, record.first_frame_digest):
                return other
        return None

    def _check_same_settings(self, source: VideoSource, previous: VideoRecord, settings: Settings) -> None:
        for name in sorted(self._stated_names | ({"tracks"} if settings.tracks else set())):
            old_value, new_value = previous.settings.get(name), getattr(settings, name)
            if old_value != new_value:
                difference = (
                    "other --tracks" if name == "tracks" else f"{format_flag(name)} {old_value}, not {new_value}"
                )
                raise UserError(
                    f"{source.path} was extracted with {difference}. Pass --overwrite to replace its crops."
                )


def _create_record(source: VideoSource, video: Video, content_digest: str, settings: Settings) -> VideoRecord:
    if settings.start_time and not video.has_times:
        raise UserError(f"--start-time needs the frame rate of {source.path}. Pass --frame-rate too.")
    # A file's name comes before its metadata, which often holds the time of the export.
    name_time = parse_start_time(source.path, settings.parse_timezone())
    times = (video.start_time, name_time) if source.path.is_dir() else (name_time, video.start_time)
    start_time = settings.parse_start_time() or times[0] or times[1]
    if not video.has_times:
        video.warnings.append(
            "The frame rate is unknown, so every frame was used and has no time. Pass --frame-rate and --overwrite."
        )
    elif start_time is None:
        video.warnings.append(
            "The start time is unknown, so timestamps are empty. Pass --start-time or rename the video like "
            "gate_20260111_171600.mp4, and add --overwrite."
        )
    # An ID is never reused for other crops, since galleries store it.
    name = re.sub(r"[^A-Za-z0-9]+", "-", source.name)[:40].strip("-") or "video"
    return VideoRecord(
        video_id=f"{name}-{_hash_values(str(source.path), content_digest, asdict(settings))[:8]}",
        path=str(source.path),
        content_digest=content_digest,
        first_frame_digest=video.first_frame_digest,
        settings=asdict(settings),
        camera=settings.camera or source.camera,
        start_time=start_time.isoformat() if start_time and video.has_times else None,
    )


def _format_summary(record: VideoRecord, is_new: bool) -> str:
    counts = " and ".join(f"{count} {modality}" for modality, count in record.tracklet_counts.items()) or "0"
    start = f", from {record.start_time}" if record.start_time else ""
    summary = f"{counts} tracklets, {record.crop_count} crops; camera {record.camera}{start}"
    if not is_new:
        return f"already extracted: {summary}"
    notes = record.warnings
    if len(record.modality_starts) > 1:
        changes = [f"{modality} from frame {index}" for index, modality in record.modality_starts]
        notes = [f"The video is {', '.join(changes[:6])}{', ...' if changes[6:] else '.'}", *notes]
    return "\n  ".join([summary, *notes])


def _hash_values(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()


def _get_function_name(function: Detector) -> str:
    return getattr(function, "__qualname__", type(function).__qualname__)
