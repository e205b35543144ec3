"""Finding the video files and directories of frames that the user named."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from agfreid.datasets.directories import list_directory, walk_files
from agfreid.datasets.images import is_image_name, is_video_name
from agfreid.utils.errors import UserError
from agfreid.utils.files import PathLike
from agfreid.video.file_names import get_stem, is_channel_directory, parse_camera_name

SEQUENCE_INFO_NAME = "seqinfo.ini"  # A MOTChallenge sequence has this file next to its directory of frames.


class VideoSource(NamedTuple):
    path: Path  # Absolute. A video file, or a directory of frames.
    name: str  # Without a suffix.
    camera: str


def find_sources(paths: Iterable[PathLike], output_directory: Path) -> list[VideoSource]:
    """Expand `paths`, in order and without repetitions.

    A directory stands for the video files at any depth under it. If it has none, it stands for each directory under
    it that holds images. `output_directory` is not searched.
    """
    sources: dict[Path, VideoSource] = {}
    for argument in paths:
        root = Path(os.path.abspath(argument))
        for path in _expand_path(root, output_directory):
            sources.setdefault(path.resolve(), _describe_source(path, root))
    if not sources:
        raise UserError("No video was given. Pass video files, or directories of videos or of frames.")
    return list(sources.values())


def _expand_path(root: Path, output_directory: Path) -> Iterator[Path]:
    if not root.is_dir():
        yield root  # If it is missing, opening it reports that, and the other videos are still extracted.
        return
    video_paths = []
    frame_directories = set()
    for file_path in walk_files(str(root)):
        if not file_path.startswith(f"{output_directory}{os.sep}"):
            if is_video_name(file_path):
                video_paths.append(file_path)
            elif is_image_name(file_path):
                frame_directories.add(os.path.dirname(file_path))
    yield from map(Path, video_paths or sorted(frame_directories) or [str(root)])


def _describe_source(path: Path, root: Path) -> VideoSource:
    is_sequence = path.is_dir() and SEQUENCE_INFO_NAME in list_directory(str(path.parent)).files
    named_path = path.parent if is_sequence else path
    name = get_stem(named_path)
    subdirectories = [] if path.is_dir() else path.relative_to(root).parts[:-1]
    if subdirectories and is_channel_directory(root / subdirectories[0]):
        return VideoSource(path, name, subdirectories[0])
    camera = parse_camera_name([*subdirectories, name, *(parent.name for parent in named_path.parents)])
    return VideoSource(path, name, camera or name)
