"""The output directory: an `Unlabeled` dataset to which videos are added whole.

A video's crops and rows are staged under `.extraction/`, which dataset readers ignore. `commit` moves the staged
videos that are complete into the dataset. It is idempotent, so the next run finishes one that was interrupted.
"""

import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from agfreid.datasets.directories import list_directory
from agfreid.datasets.extraction_paths import DETECTION_DIRECTORY, LOCK_PATH, STATE_DIRECTORY
from agfreid.datasets.tracklet_table import TABLE_NAME, CropRecord, read_tracklet_table, write_tracklet_table
from agfreid.structures.modality import Modality
from agfreid.utils.errors import UserError
from agfreid.utils.files import write_text

RECORD_NAME = "record.json"


@dataclass
class VideoRecord:
    """What was extracted from one video."""

    video_id: str  # The prefix of its tracklet IDs.
    path: str
    content_digest: str
    first_frame_digest: str | None
    settings: dict[str, Any]
    camera: str
    start_time: str | None
    frame_count: int = 0
    tracklet_counts: dict[str, int] = field(default_factory=dict)  # By modality.
    crop_count: int = 0
    modality_starts: list[tuple[int, str]] = field(default_factory=list)  # (frame index, modality)
    warnings: list[str] = field(default_factory=list)
    replaced_video_id: str | None = None


def format_tracklet_id(video_id: str, track_id: int, segment_index: int) -> str:
    return f"{video_id}_{track_id:04}_{segment_index}"


def _get_video_id(tracklet_id: str) -> str:
    return tracklet_id.rsplit("_", 2)[0]


class OutputDataset:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.records: dict[str, VideoRecord] = {}  # By video ID; includes complete videos that await `commit`.
        self._state_directory = directory / STATE_DIRECTORY
        self._staging_root = self._state_directory / "staging"
        self._records_path = self._state_directory / "videos.json"

    @contextmanager
    def open(self) -> Iterator[None]:
        """Lock the directory, and commit on entry and on exit. An OSError inside becomes a UserError."""
        self._check_directory()
        try:
            (self.directory / DETECTION_DIRECTORY).mkdir(parents=True, exist_ok=True)
            with FileLock(self.directory / LOCK_PATH, blocking=False):
                if self._records_path.exists() and (self.directory / TABLE_NAME).exists():
                    self.records = {record.video_id: record for record in _read_records(self._records_path)}
                self.commit()
                try:
                    yield
                finally:
                    self.commit()
        except Timeout as error:
            raise UserError(f"Another extract-tracklets is writing to {self.directory}. Wait for it to end.") from error
        except OSError as error:
            raise UserError(
                f"Cannot write to {self.directory}: {error.strerror or error}. Finished videos are intact. "
                "Free disk space or check the permissions, and run the command again."
            ) from error

    def get_journal_path(self, key: str) -> Path:
        return self.directory / DETECTION_DIRECTORY / f"{key}.jsonl"

    def stage_video(self, record: VideoRecord, crops: Iterable[tuple[CropRecord, bytes]]) -> None:
        """Store each crop's row and JPEG data, and then `record`, which iterating over `crops` may still update."""
        staging_directory = self._staging_root / record.video_id

        def write_crops() -> Iterator[CropRecord]:
            for row, data in crops:
                (staging_directory / row.path).parent.mkdir(parents=True, exist_ok=True)
                (staging_directory / row.path).write_bytes(data)
                yield row

        write_tracklet_table(staging_directory / TABLE_NAME, write_crops())
        write_text(staging_directory / RECORD_NAME, json.dumps([asdict(record)]))
        self._add_record(record)

    def commit(self) -> None:
        """Move the complete staged videos into the dataset, in place of those that they replace."""
        records = [
            record for path in sorted(self._staging_root.glob(f"*/{RECORD_NAME}")) for record in _read_records(path)
        ]
        for record in records:
            self._move_crops(record)
            self._add_record(record)
        if records:
            table_path = self.directory / TABLE_NAME
            stale_ids = {video_id for record in records for video_id in (record.video_id, record.replaced_video_id)}
            old_rows = read_tracklet_table(table_path) if table_path.exists() else ()
            rows = chain(
                (row for row in old_rows if _get_video_id(row.tracklet_id) not in stale_ids),
                *(read_tracklet_table(self._staging_root / record.video_id / TABLE_NAME) for record in records),
            )
            # The row of a crop that the user deleted still says where and when someone was seen.
            write_tracklet_table(table_path, (row for row in rows if (self.directory / row.path).exists()))
            write_text(self._records_path, json.dumps(list(map(asdict, self.records.values())), indent=1))
        for record in records:
            (self._staging_root / record.video_id / RECORD_NAME).unlink()
        if self._staging_root.exists():
            shutil.rmtree(self._staging_root)

    def _add_record(self, record: VideoRecord) -> None:
        self.records.pop(record.replaced_video_id or "", None)
        self.records[record.video_id] = record

    def _move_crops(self, record: VideoRecord) -> None:
        rows = read_tracklet_table(self._staging_root / record.video_id / TABLE_NAME)
        new_tracklets = {(row.modality, row.tracklet_id) for row in rows}
        for modality in Modality:
            destination = self.directory / "train" / str(modality)
            if record.replaced_video_id:
                for name in list_directory(str(destination)).directories:
                    if _get_video_id(name) == record.replaced_video_id and (modality, name) not in new_tracklets:
                        shutil.rmtree(destination / name)
            for source in sorted(self._staging_root.glob(f"{record.video_id}/train/{modality}/*")):
                destination.mkdir(parents=True, exist_ok=True)
                if (destination / source.name).exists():
                    shutil.rmtree(destination / source.name)
                shutil.move(source, destination / source.name)

    def _check_directory(self) -> None:
        listing = list_directory(str(self.directory))
        has_other_data = bool(listing.files or set(listing.directories) - {"test"})
        if self.directory.is_file() or (has_other_data and not self._state_directory.is_dir()):
            raise UserError(
                f"{self.directory} exists, and extract-tracklets did not create it. "
                "The last argument must be the output directory: pass a new or empty one."
            )


def _read_records(path: Path) -> list[VideoRecord]:
    try:
        return [VideoRecord(**fields) for fields in json.loads(path.read_bytes())]
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is damaged. Delete it, and the videos that it lists are extracted again.") from error
