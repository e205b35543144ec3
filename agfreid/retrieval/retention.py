"""Erasing entries by path, tracklet, camera or age."""

import os
import sqlite3
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import product
from typing import NamedTuple

from agfreid.retrieval.crop_files import delete_crop_files
from agfreid.retrieval.database import ENTRY_COLUMNS, VACATE_STATEMENT, GalleryDatabase
from agfreid.retrieval.entry import Entry, FileStatus
from agfreid.retrieval.exclusions import add_exclusions, exclude_entries, exclude_videos
from agfreid.retrieval.lookup import check_cameras_exist, find_tracklet_key
from agfreid.retrieval.times import TimeLike, format_time, parse_time, to_microseconds
from agfreid.structures.modality import Modality
from agfreid.utils.errors import UserError


class Selection(NamedTuple):
    """The entries of `modalities` that are at or below `sources`, or else meet all the other conditions."""

    modalities: Sequence[Modality] = tuple(Modality)
    sources: Sequence[bytes] = ()
    tracklet_ids: Sequence[str] = ()
    cameras: Sequence[str] = ()
    cutoff: datetime | None = None

    @property
    def has_conditions(self) -> bool:
        return bool(self.tracklet_ids or self.cameras or self.cutoff)


class RemovalReport(NamedTuple):
    """The outcome of `Gallery.remove_entries`.

    Attributes:
        removed_count: The number of images erased from the gallery.
        deleted_file_count: The number of image files deleted from the disk.
        kept_file_count: The number of the removed images' paths at which a file remains.
        untimed_count: The number of images with no recording time that a removal by age left in the gallery.
    """

    removed_count: int
    deleted_file_count: int
    kept_file_count: int
    untimed_count: int


class _StoredEntry(NamedTuple):
    real_path: bytes
    entry: Entry


def parse_cutoff(older_than: TimeLike) -> datetime:
    cutoff = parse_time(older_than, "--older-than")
    if cutoff > datetime.now(UTC):
        raise UserError(
            f"--older-than is {format_time(cutoff)}, which is in the future and would remove everything. "
            "Pass a past time, or an age such as 30d."
        )
    return cutoff


def remove_entries(database: GalleryDatabase, selection: Selection, delete_crops: bool | None = None) -> RemovalReport:
    """Erase and exclude the selected entries, under every symlinked path. See `Gallery.remove_entries`."""
    try:
        with database.begin(write=True) as connection:
            select = _select_by_conditions if selection.has_conditions else _select_by_sources
            stored = select(connection, selection)
            entries = [entry for _, entry in stored]
            if delete_crops is None and selection.has_conditions:
                _check_no_files_remain(entries)
            # Files go first: after a failure, the entries still name the files that are left.
            deleted_count = delete_crop_files(entries, selection.has_conditions) if delete_crops else 0
            rows = list(product({real_path for real_path, _ in stored}, selection.modalities))
            statement = f"{VACATE_STATEMENT} WHERE real_path = ? AND +modality = ?"
            removed_count = connection.executemany(statement, rows).rowcount if rows else 0
            connection.execute(
                "DELETE FROM thumbnails WHERE NOT EXISTS (SELECT 1 FROM entries WHERE path = thumbnails.path)"
            )
            untimed_count = _count_untimed(connection, selection) if selection.cutoff else 0
    finally:  # Also when nothing matches, which completes a removal that was killed after its commit.
        database.erase_unreferenced_data()
    return RemovalReport(removed_count, deleted_count, _count_existing_files(entries), untimed_count)


def remove_superseded_entries(database: GalleryDatabase, current_entries: Sequence[Entry]) -> int:
    """Erase the entries whose crops are gone because their video was extracted again, or their dataset has moved.

    Args:
        database: The gallery.
        current_entries: The image files that were just scanned.

    Returns:
        The number erased. The entries of a video that has no crop left are kept, since nothing replaces them.
    """
    listed = [entry for entry in current_entries if entry.dataset]
    if not listed:
        return 0
    paths = {entry.path for entry in listed}
    videos = {(entry.dataset, entry.video) for entry in listed if entry.video}
    positions = {(entry.dataset, entry.video_time, entry.box) for entry in listed if entry.video and entry.box}
    tracklet_keys = {entry.tracklet_key for entry in listed}
    with database.begin(write=True) as connection:
        # A video that was moved or renamed before its second extraction is recognized by a box that both share.
        statement = "SELECT path, dataset, video, video_time, box FROM entries WHERE dataset IS NOT NULL"
        videos |= {
            (dataset, video)
            for path, dataset, video, video_time, box in connection.execute(statement)
            if (dataset, video_time, box) in positions and path not in paths
        }
        rows = connection.execute("SELECT path, dataset, video, tracklet_key FROM entries WHERE dataset IS NOT NULL")
        superseded = [
            (path,)
            for path, dataset, video, key in rows
            if path not in paths and ((dataset, video) in videos or key in tracklet_keys) and not os.path.exists(path)
        ]
        connection.executemany(f"{VACATE_STATEMENT} WHERE path = ?", superseded)
    if superseded:
        database.erase_unreferenced_data()
    return len(superseded)


def _select_by_sources(connection: sqlite3.Connection, selection: Selection) -> list[_StoredEntry]:
    """Select the entries whose given or resolved path is at or below a source, and exclude that source."""
    separator = os.sep.encode()
    selected = []
    for source in selection.sources:
        found = []
        for column, path in product(("path", "real_path"), {source, os.path.realpath(source)}):
            found += _select_entries(
                connection,
                f"({column} = ? OR {column} >= ? AND {column} < ?) AND {_format_in('+modality', selection.modalities)}",
                [path, path + separator, path + bytes([separator[0] + 1]), *selection.modalities],
            )
        if found:
            for modality in selection.modalities:
                add_exclusions(connection, source, {real_path for real_path, _ in found}, modality)
        selected += found
    return list(dict.fromkeys(selected))


def _select_by_conditions(connection: sqlite3.Connection, selection: Selection) -> list[_StoredEntry]:
    """Select whole tracklets, and images that are in none, and exclude them."""
    condition, parameters = _build_condition(connection, selection)
    if selection.cutoff:
        # An image was recorded no later than its file was written, which bounds the age of one with no time.
        is_expired = "ifnull(recording_time, modified / 1000) < ?"
        condition += f" AND ({is_expired} OR tracklet_key IN (SELECT tracklet_key FROM entries WHERE {is_expired}))"
        parameters += [to_microseconds(selection.cutoff)] * 2
    selected = _select_entries(connection, condition, parameters)
    entries = [entry for _, entry in selected]
    exclude_entries(connection, entries)
    if not selection.tracklet_ids and len(selection.modalities) == len(Modality):
        exclude_videos(connection, entries, to_microseconds(selection.cutoff or datetime.now(UTC)))
    return selected


def _build_condition(connection: sqlite3.Connection, selection: Selection) -> tuple[str, list[object]]:
    check_cameras_exist(connection, selection.cameras)
    keys = [find_tracklet_key(connection, name, selection.cameras, "Add --camera") for name in selection.tracklet_ids]
    columns = {"+modality": selection.modalities, "camera": selection.cameras, "tracklet_key": keys}
    conditions = ["path IS NOT NULL", *(_format_in(column, values) for column, values in columns.items() if values)]
    return " AND ".join(conditions), [value for values in columns.values() for value in values]


def _count_untimed(connection: sqlite3.Connection, selection: Selection) -> int:
    if selection.tracklet_ids:
        return 0
    condition = f"path IS NOT NULL AND recording_time IS NULL AND {_format_in('+modality', selection.modalities)}"
    if selection.cameras:
        condition += f" AND {_format_in('camera', selection.cameras)}"
    statement = f"SELECT count(*) FROM entries WHERE {condition}"
    return connection.execute(statement, [*selection.modalities, *selection.cameras]).fetchone()[0]


def _select_entries(connection: sqlite3.Connection, condition: str, parameters: Sequence[object]) -> list[_StoredEntry]:
    rows = connection.execute(f"SELECT real_path, {ENTRY_COLUMNS} FROM entries WHERE {condition}", parameters)
    return [_StoredEntry(real_path, Entry(*fields)) for real_path, *fields in rows]


def _format_in(column: str, values: Sequence[object]) -> str:
    return f"{column} IN ({', '.join('?' * len(values))})"


def _count_existing_files(entries: Sequence[Entry]) -> int:
    return sum(entry.has_file and entry.get_file_status() is not FileStatus.MISSING for entry in entries)


def _check_no_files_remain(entries: Sequence[Entry]) -> None:
    if file_count := _count_existing_files(entries):
        raise UserError(
            f"The selected entries point to {file_count:,} image file(s), which the gallery cannot locate once the "
            "entries are erased. Nothing was removed. Pass --delete-crops (delete_crops=True) to delete the files "
            "too, or --keep-crops (delete_crops=False)."
        )
