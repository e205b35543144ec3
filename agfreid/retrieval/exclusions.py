"""The tables that keep removed images out of later `index` runs on a parent directory. They hold hashes only.

`exclusions` has the SHA-256 `digest` of an excluded path, and the `source_digest` of the path passed to `remove`.
`removed_tracklets` has the keys of tracklets that a tracklets.csv lists, which outlast a move of the dataset.
`removed_videos` has the key of a video's path and a `cutoff` time, which outlast an extraction with other settings.
"""

import hashlib
import os
import sqlite3
from collections.abc import Iterable
from functools import cache

from agfreid.retrieval.entry import Entry, compute_key
from agfreid.structures.modality import Modality


def add_exclusions(
    connection: sqlite3.Connection, source: bytes, real_paths: Iterable[bytes], modality: Modality
) -> None:
    """Exclude everything at or below `source`, and those of `real_paths` that symlinks put outside it."""
    real_source = os.path.realpath(source)
    prefix = os.path.join(real_source, b"")
    paths = {source, real_source, *(path for path in real_paths if not path.startswith(prefix))}
    rows = [(_compute_digest(path), modality, _compute_digest(real_source)) for path in paths]
    connection.executemany("REPLACE INTO exclusions VALUES (?, ?, ?)", rows)


def delete_exclusions(connection: sqlite3.Connection, sources: Iterable[bytes]) -> None:
    """Undo the removal of each of `sources`."""
    rows = [(digest,) * 2 for digest in _compute_source_digests(sources)]
    connection.executemany("DELETE FROM exclusions WHERE digest = ? OR source_digest = ?", rows)


def exclude_entries(connection: sqlite3.Connection, entries: Iterable[Entry]) -> None:
    """Exclude the tracklet of each listed crop, and the path of each other file."""
    tracklets = {}
    for entry in entries:
        if entry.dataset:
            tracklets[entry.tracklet_key, entry.location_key] = entry
        elif entry.has_file:
            for modality in Modality:
                add_exclusions(connection, entry.path, [], modality)
    connection.executemany("REPLACE INTO removed_tracklets VALUES (?)", _list_tracklet_keys(tracklets.values()))


def exclude_videos(connection: sqlite3.Connection, entries: Iterable[Entry], cutoff: int) -> None:
    """Exclude every crop of the videos of `entries` that was recorded before `cutoff`, in Unix microseconds."""
    connection.executemany(
        "INSERT INTO removed_videos VALUES (?, ?) ON CONFLICT DO UPDATE SET cutoff = max(cutoff, excluded.cutoff)",
        [(compute_key(video), cutoff) for video in {entry.video for entry in entries} if video],
    )


def readmit_named_tracklets(connection: sqlite3.Connection, entries: Iterable[Entry]) -> None:
    """Undo the removal of the tracklets whose own directories were passed to `index`."""
    named = [entry for entry in entries if entry.source == _get_tracklet_directory(entry)]
    connection.executemany("DELETE FROM removed_tracklets WHERE key = ?", _list_tracklet_keys(named))


class ExclusionFilter:
    """Tests entries against the exclusions, except those that naming `sources` would delete."""

    def __init__(self, connection: sqlite3.Connection, sources: Iterable[bytes] = ()) -> None:
        self._connection = connection
        self._has_paths, self._has_tracklets = connection.execute(
            "SELECT EXISTS (SELECT 1 FROM exclusions), "
            "EXISTS (SELECT 1 FROM removed_tracklets) OR EXISTS (SELECT 1 FROM removed_videos)"
        ).fetchone()
        self._source_digests = _compute_source_digests(sources) if self._has_paths else set()
        self._get_ancestors = cache(_list_real_and_given_ancestors)
        self._get_directory_key = cache(_compute_directory_key)
        self._get_video_key = cache(compute_key)

    def is_excluded(self, entry: Entry, modalities: Iterable[Modality]) -> bool:
        """Return whether the entry was removed, from each of `modalities`, and is not named explicitly."""
        if not entry.has_file or entry.source == entry.path:
            return False
        if self._has_tracklets and self._is_tracklet_removed(entry):
            return True
        return bool(self._has_paths) and self._find_excluded_modalities(entry).issuperset(modalities)

    def _is_tracklet_removed(self, entry: Entry) -> bool:
        directory = os.path.dirname(entry.path)
        if entry.dataset:
            keys, named_directory = (entry.tracklet_key, entry.location_key), _get_tracklet_directory(entry)
        else:  # The table may have been deleted.
            keys, named_directory = (self._get_directory_key(directory), None), directory
        statement = (
            "SELECT 1 FROM removed_tracklets WHERE key IN (?, ?) "
            "UNION ALL SELECT 1 FROM removed_videos WHERE key = ? AND cutoff > ?"
        )
        parameters = (*keys, self._get_video_key(entry.video), entry.recording_time)
        return entry.source != named_directory and bool(self._connection.execute(statement, parameters).fetchone())

    def _find_excluded_modalities(self, entry: Entry) -> set[int]:
        """Look up the paths strictly below the entry's source, at or above the entry."""
        paths = _list_real_and_given_ancestors(entry.path) - self._get_ancestors(entry.source)
        statement = "SELECT modality, digest, source_digest FROM exclusions WHERE digest = ?"
        return {
            modality
            for path in paths
            for modality, *digests in self._connection.execute(statement, [_compute_digest(path)])
            if self._source_digests.isdisjoint(digests)
        }


def _get_tracklet_directory(entry: Entry) -> bytes | None:
    """Return the directory of a listed crop, if it is named after the tracklet and so holds no other."""
    directory = os.path.dirname(entry.path)
    return directory if entry.dataset and os.fsdecode(os.path.basename(directory)) == entry.tracklet_id else None


def _list_tracklet_keys(entries: Iterable[Entry]) -> list[tuple[int | None]]:
    keys: set[int | None] = set()
    for entry in entries:
        keys |= {entry.tracklet_key, entry.location_key}
        if directory := _get_tracklet_directory(entry):
            keys.add(_compute_directory_key(directory))
    return [(key,) for key in keys]


def _compute_directory_key(directory: bytes) -> int:
    return compute_key(os.fsdecode(os.path.realpath(directory)))


def _compute_source_digests(sources: Iterable[bytes]) -> set[bytes]:
    return {_compute_digest(path) for source in sources for path in (source, os.path.realpath(source))}


def _list_real_and_given_ancestors(path: bytes) -> set[bytes]:
    return {*_list_ancestors(path), *_list_ancestors(os.path.realpath(path))}


def _list_ancestors(path: bytes) -> list[bytes]:
    """Return `path` and every directory above it."""
    ancestors = [path]
    while (parent := os.path.dirname(ancestors[-1])) != ancestors[-1]:
        ancestors.append(parent)
    return ancestors


def _compute_digest(path: bytes) -> bytes:
    return hashlib.sha256(path).digest()
