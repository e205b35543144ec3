"""Reading the frames of a video file or a directory of images, with their times."""

import configparser
import hashlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo
from functools import partial
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from agfreid.datasets.directories import list_directory
from agfreid.datasets.images import MAX_PIXELS, as_rgb, is_image_name, read_image
from agfreid.utils.errors import UserError, import_extra
from agfreid.video.file_names import parse_start_time
from agfreid.video.sources import SEQUENCE_INFO_NAME

DIGEST_BLOCK_COUNT = 16
DIGEST_BLOCK_BYTES = 2**16
MAX_BLANK_DEVIATION = 2  # 8-bit levels.
MAX_MISSING_SECONDS = 0.5  # A complete video's declared duration can exceed the time of its last frame.
MAX_JITTER_SECONDS = 0.5  # Recordings of network streams have repeated and slightly reordered timestamps.
MIN_FRAME_SECONDS = 1e-4
MIN_PLAUSIBLE_YEAR = 2001  # A camera whose clock was never set writes 1904, 1970 or 2000.


class Frame(NamedTuple):
    frame_index: int  # From 0.
    time: float | None  # Seconds since the first frame, strictly increasing. None if the frame rate is unknown.
    load_pixels: Callable[[], np.ndarray]  # Returns upright uint8 RGB. Deferred, since most frames are not sampled.


@dataclass
class Video:
    frames: Iterator[Frame]
    frame_count: int | None  # As declared or estimated, for the progress bar.
    start_time: datetime | None  # From the metadata.
    first_frame_digest: str | None  # Identifies a recording while its file grows. None if the frame is blank.
    has_times: bool = True
    warnings: list[str] = field(default_factory=list)  # Complete once `frames` is exhausted.


def compute_content_digest(path: Path) -> str:
    """Return a digest that survives copying and changes with the content. Reads about 1 MiB of a file."""
    digest = hashlib.sha256()
    try:
        file_paths = [path]
        if path.is_dir():
            file_paths = _list_frame_paths(path)
            digest.update(repr([(frame.name, frame.stat().st_size) for frame in file_paths]).encode())
        with file_paths[0].open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            digest.update(str(size).encode())
            for offset in np.linspace(0, max(0, size - DIGEST_BLOCK_BYTES), DIGEST_BLOCK_COUNT, dtype=int):
                file.seek(offset)
                digest.update(file.read(DIGEST_BLOCK_BYTES))
    except OSError as error:
        raise UserError(f"Cannot read {error.filename or path}: {error.strerror}. Check the path.") from error
    return digest.hexdigest()


@contextmanager
def open_video(path: Path, frame_rate: float | None, timezone: tzinfo | None) -> Iterator[Video]:
    """Open a video file or a directory of frames.

    Args:
        path: An absolute path.
        frame_rate: If given, frames are evenly spaced at this rate, whatever the file says.
        timezone: Of the times in the names of frames.

    Raises:
        UserError: If no frame can be decoded.
    """
    if path.is_dir():
        yield _open_frame_directory(path, frame_rate, timezone)
        return
    if is_image_name(path.name) and path.suffix.lower() != ".gif":
        raise UserError(f"{path} is one image. Pass a video, or the directory that holds the frames.")
    av = import_extra("av", "video")
    try:
        # The whitelist keeps a playlist from opening network addresses.
        container = av.open(str(path), container_options={"protocol_whitelist": "file"})
    except av.FFmpegError as error:
        raise UserError(
            f"Cannot open {path}: {error.strerror}. It is not a video, or it is truncated: an MP4 file is unreadable "
            "until its recording or copy has finished. Copy or export it again."
        ) from error
    with closing(container):
        yield _VideoFileReader(path, container, frame_rate).video


class _VideoFileReader:
    def __init__(self, path: Path, container: Any, frame_rate: float | None) -> None:
        self._av = import_extra("av", "video")
        self._container = container
        self._stream = stream = container.streams.best("video")
        if stream is None or stream.disposition & self._av.stream.Disposition.attached_pic:
            raise UserError(f"{path} has no video stream. Pass a file that has one.")
        if stream.cctx is None:
            raise UserError(f"{path} uses a codec that FFmpeg cannot decode. Export it as H.264 or H.265.")
        stream.cctx.thread_type = "AUTO"
        stream.cctx.options = {"max_pixels": str(MAX_PIXELS)}
        self._stated_frame_rate = frame_rate
        self._frame_rate = float(frame_rate or stream.guessed_rate or stream.average_rate or 25)
        self._damaged_count = 0
        self._reformatter = self._av.video.reformatter.VideoReformatter()
        decoded_frames = self._decode_frames()
        if (first_frame := next(decoded_frames, None)) is None:
            raise UserError(f"No frame of {path} can be decoded: it is truncated, damaged or encrypted. Copy it again.")
        matrix = first_frame.side_data.get("DISPLAYMATRIX")
        self._display_matrix = np.eye(2) if matrix is None else np.frombuffer(matrix, np.int32).reshape(3, 3)[:2, :2]
        self._duration = self._get_declared_duration()
        first_pixels = self._convert_frame(first_frame)
        is_blank = first_pixels[::4, ::4].std((0, 1)).max() < MAX_BLANK_DEVIATION
        self.video = Video(
            self._assign_times(chain([first_frame], decoded_frames)),
            stream.frames or round(self._duration * self._frame_rate) or None,
            _parse_creation_time(container.metadata),
            None if is_blank else hashlib.sha256(first_pixels).hexdigest(),
        )

    def _get_declared_duration(self) -> float:
        """Return the video stream's duration in seconds, or 0. The container's may be that of a longer audio track."""
        stream = self._stream
        if stream.duration:
            return float(stream.duration * stream.time_base)
        if match := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", "")):  # Matroska
            start_time = float((stream.start_time or 0) * stream.time_base)
            return int(match[1]) * 3600 + int(match[2]) * 60 + float(match[3]) - start_time
        return (self._container.duration or 0) / self._av.time_base if len(self._container.streams) == 1 else 0

    def _decode_frames(self) -> Iterator[Any]:
        try:
            for packet in self._container.demux(self._stream):
                try:
                    frames = packet.decode()
                except self._av.FFmpegError:  # Decoding recovers at the next key frame.
                    self._damaged_count += 1
                else:
                    self._damaged_count += packet.is_corrupt or any(frame.is_corrupt for frame in frames)
                    yield from frames
        except self._av.FFmpegError:
            self._damaged_count += 1

    def _assign_times(self, frames: Iterator[Any]) -> Iterator[Frame]:
        time = interval = 0.0
        time_offset = None
        for frame_index, frame in enumerate(frames):
            previous_time = time
            time = frame_index and previous_time + 1 / self._frame_rate
            if frame.time is not None and not self._stated_frame_rate:
                # Timestamps start anywhere, and restart where recordings were concatenated.
                if time_offset is None or frame.time + time_offset < previous_time - MAX_JITTER_SECONDS:
                    time_offset = time - frame.time
                time = frame_index and max(frame.time + time_offset, previous_time + MIN_FRAME_SECONDS)
            interval = max(time - previous_time, float((frame.duration or 0) * (frame.time_base or 0)))
            yield Frame(frame_index, float(time), partial(self._convert_frame, frame))
        if not self._stated_frame_rate and self._duration - (time + interval) > MAX_MISSING_SECONDS:
            self.video.warnings.append(
                f"The file is truncated: it ends at {time + interval:.1f} s of {self._duration:.1f} s. "
                "Copy it again to extract the rest."
            )
        elif self._damaged_count:
            self.video.warnings.append(
                f"{self._damaged_count} packets had errors: the file is damaged, truncated or joined from parts."
            )

    def _convert_frame(self, frame: Any) -> np.ndarray:
        if frame.format.name in ("gray16le", "gray16be"):  # Raw thermal data spans a small part of the range.
            pixels = as_rgb(frame.to_ndarray())
        else:
            pixels = self._reformatter.reformat(frame, format="rgb24").to_ndarray()
        # The matrix maps a stored (x, y) to the displayed one: a multiple of 90 degrees, possibly mirrored.
        (x_to_x, x_to_y), (y_to_x, y_to_y) = self._display_matrix.tolist()
        if abs(x_to_y) > abs(x_to_x):
            pixels, x_to_x, y_to_y = pixels.swapaxes(0, 1), y_to_x, x_to_y
        return np.ascontiguousarray(pixels[:: -1 if y_to_y < 0 else 1, :: -1 if x_to_x < 0 else 1])


def _parse_creation_time(metadata: dict[str, str]) -> datetime | None:
    try:
        time = datetime.fromisoformat(metadata.get("creation_time", ""))
    except ValueError:
        return None
    return time.replace(tzinfo=time.tzinfo or UTC) if time.year >= MIN_PLAUSIBLE_YEAR else None


def _list_frame_paths(directory: Path) -> list[Path]:
    """Return the images in `directory` in natural order, where 9.jpg precedes 10.jpg."""
    names = [name for name in list_directory(str(directory)).files if is_image_name(name)]
    if not names:
        raise UserError(f"{directory} contains no videos and no images. Check the path, or pass the files by name.")
    names.sort(key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(30), name))
    return [directory / name for name in names]


def _open_frame_directory(directory: Path, frame_rate: float | None, timezone: tzinfo | None) -> Video:
    paths = _list_frame_paths(directory)
    frame_rate = frame_rate or _read_sequence_frame_rate(directory.parent / SEQUENCE_INFO_NAME)
    start_time = parse_start_time(paths[0], timezone)
    times: list[float] = []
    if frame_rate:
        times = [frame_index / frame_rate for frame_index in range(len(paths))]
    elif start_time:
        times = [(time - start_time).total_seconds() for path in paths if (time := parse_start_time(path, timezone))]
    has_times = len(times) == len(paths) and all(earlier < later for earlier, later in pairwise(times))
    frames = (
        Frame(frame_index, times[frame_index] if has_times else None, partial(read_image, path))
        for frame_index, path in enumerate(paths)
    )
    return Video(frames, len(paths), start_time, compute_content_digest(paths[0]), has_times)


def _read_sequence_frame_rate(path: Path) -> float | None:
    parser = configparser.ConfigParser()
    with suppress(configparser.Error, ValueError):
        parser.read(path, "utf-8-sig")
        if 0 < (frame_rate := parser.getfloat("Sequence", "frameRate")) < np.inf:
            return frame_rate
    return None
