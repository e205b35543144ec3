"""Deleting the image files behind removed entries, and their rows in tracklets.csv."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from agfreid.datasets.extraction_paths import DETECTION_DIRECTORY, LOCK_PATH
from agfreid.datasets.tracklet_table import TABLE_NAME, CropRecord, read_tracklet_table, write_tracklet_table
from agfreid.retrieval.entry import Entry, FileStatus
from agfreid.retrieval.tracklet_sources import compute_tracklet_keys
from agfreid.utils.errors import UserError


def delete_crop_files(entries: Sequence[Entry], whole_tracklets: bool) -> int:
    """Delete the files of `entries`, except those that have changed since indexing and so hold another image.

    Args:
        entries: The entries being removed.
        whole_tracklets: Also delete the crops of their tracklets that were not indexed.

    Returns:
        The number of files deleted.
    """
    entries_by_dataset: dict[Path, list[Entry]] = {}
    for entry in entries:
        if entry.dataset:
            entries_by_dataset.setdefault(Path(os.fsdecode(entry.dataset)), []).append(entry)
    with ExitStack() as stack:
        for dataset in entries_by_dataset:
            _lock_dataset(stack, dataset)
        deleted_count = 0
        for entry in entries:
            if entry.has_file and entry.get_file_status() is not FileStatus.CHANGED:
                deleted_count += _delete_file(Path(os.fsdecode(entry.path)))
        for dataset, listed_entries in entries_by_dataset.items():
            deleted_count += _prune_dataset(dataset, listed_entries, whole_tracklets)
    return deleted_count


def _lock_dataset(stack: ExitStack, dataset: Path) -> None:
    lock_path = dataset / LOCK_PATH
    if lock_path.parent.is_dir():
        try:
            stack.enter_context(FileLock(lock_path, blocking=False))
        except Timeout as error:
            raise UserError(
                f"extract-tracklets is writing to {dataset}. Nothing was removed. Rerun the command when it has ended."
            ) from error


def _prune_dataset(dataset: Path, entries: Sequence[Entry], whole_tracklets: bool) -> int:
    """Delete the rows of `entries`, their crops and the cached detections. Return the number of crops deleted."""
    for cache_path in (dataset / DETECTION_DIRECTORY).glob("*"):
        _delete_file(cache_path)
    table_path = dataset / TABLE_NAME
    if not table_path.is_file():
        return 0
    # A tracklet with the same ID and other keys comes from a later extraction.
    tracklets = {(entry.tracklet_id, entry.location_key) for entry in entries}
    names = {name for name, keys in compute_tracklet_keys(dataset).items() if (name, keys["location_key"]) in tracklets}
    real_paths = {os.fsdecode(os.path.realpath(entry.path)) for entry in entries}

    def is_removed(record: CropRecord) -> bool:
        return record.tracklet_id in names and (
            whole_tracklets or os.path.realpath(dataset / record.path) in real_paths
        )

    deleted_count = 0
    for record in filter(is_removed, read_tracklet_table(table_path)):
        path = dataset / record.path
        deleted_count += _delete_file(path)
        if path.parent.name == record.tracklet_id:
            with suppress(OSError):  # It is not empty yet.
                path.parent.rmdir()
    write_tracklet_table(table_path, (record for record in read_tracklet_table(table_path) if not is_removed(record)))
    return deleted_count


def _delete_file(path: Path) -> bool:
    """Delete `path` and, if it is a symlink, its target. Return whether there was a file."""
    try:
        is_file = path.is_file()
        if is_file:
            path.resolve().unlink()
        path.unlink(missing_ok=True)
    except OSError as error:
        raise UserError(
            f"Cannot delete {path}: {error.strerror}. No entry was removed from the gallery. Check the file's "
            "permissions and rerun the command, or pass --keep-crops."
        ) from error
    return is_file
