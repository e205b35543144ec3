"""Adding entries to a gallery's database."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from agfreid.retrieval.database import (
    DERIVED_COLUMNS,
    ENTRY_COLUMNS,
    MAX_ROW_COUNT,
    VACATE_STATEMENT,
    GalleryDatabase,
    find_entry,
    list_vacant_rows,
)
from agfreid.retrieval.entry import Entry
from agfreid.retrieval.exclusions import ExclusionFilter, delete_exclusions, readmit_named_tracklets
from agfreid.retrieval.manifest import Manifest, write_manifest
from agfreid.retrieval.row_files import build_keys
from agfreid.structures.modality import Modality
from agfreid.utils.errors import UserError

PendingEntries = dict[Modality | None, list[Entry]]  # None: the modality is to be detected


class UpdatePlan(NamedTuple):
    """How image files differ from the stored entries."""

    pending: PendingEntries  # new, changed or outdated files, and those whose modality is being corrected
    excluded: list[Entry]  # removed earlier and not named explicitly
    conflicting: list[Entry]  # stored under the other modality, from a source below the one given now


def count_entries(database: GalleryDatabase, modality: Modality) -> int:
    with database.begin() as connection:
        return database.count_rows(connection, modality) - len(list_vacant_rows(connection, modality))


def plan_update(
    database: GalleryDatabase | None,
    entries: Iterable[Entry],
    stated_modality: Modality | None,
    sources: Iterable[bytes],
) -> UpdatePlan:
    """Compare `entries`, which were found at or below `sources`, with the stored ones. Modifies nothing.

    An image's modality is `stated_modality`, or else the stored one if neither the file nor its row in tracklets.csv
    has changed, or else the one in that row. `database` is None if the gallery does not exist yet.
    """

    def get_modality(entry: Entry) -> Modality | None:
        is_listed = stated_modality is None and entry.listed_modality is not None
        return Modality(bool(entry.listed_modality)) if is_listed else stated_modality

    plan = UpdatePlan({key: [] for key in (*Modality, None)}, [], [])
    if database is None:
        for entry in entries:
            plan.pending[get_modality(entry)].append(entry)
        return plan
    with database.begin() as connection:
        exclusions = ExclusionFilter(connection, sources)
        for entry in entries:
            modality = get_modality(entry)
            stored_modality, stored = find_entry(connection, entry.path)
            if stored is None:
                is_excluded = exclusions.is_excluded(entry, Modality if modality is None else [modality])
                (plan.excluded if is_excluded else plan.pending[modality]).append(entry)
                continue
            entry = entry.inherit_metadata(stored)
            is_unchanged = entry.is_same_file(stored) and entry.listed_modality == stored.listed_modality
            if stated_modality is None and is_unchanged:
                modality = stored_modality
            if stated_modality not in (None, stored_modality):
                is_conflict = entry.source_length < stored.source_length
                (plan.conflicting if is_conflict else plan.pending[modality]).append(entry)
            elif stored != entry._replace(source_length=stored.source_length):
                source_length = max(entry.source_length, stored.source_length)
                plan.pending[modality].append(entry._replace(source_length=source_length))
    return plan


def start_update(database: GalleryDatabase, manifest: Manifest, sources: Iterable[bytes]) -> None:
    """Record the model's current checkpoint path, and stop excluding `sources`."""
    with database.begin(write=True) as connection:
        delete_exclusions(connection, sources)
        if manifest != database.manifest:
            write_manifest(database.directory, manifest)
            database.manifest = manifest


def put_entries(
    database: GalleryDatabase,
    entries: Sequence[Entry],
    features: np.ndarray,
    modality: Modality,
    thumbnails: Mapping[bytes, str] | None = None,
) -> int:
    """Store `entries` atomically, replacing any with the same paths. Call `database.compact` after the last batch.

    Args:
        database: The gallery.
        entries: The images, with distinct paths.
        features: Their features, of shape (len(entries), width).
        modality: Their modality.
        thumbnails: A data URI for the path of each entry that has no file.

    Returns:
        The number stored, which omits entries that another process has excluded since `plan_update`.
    """
    with database.begin(write=True) as connection:
        readmit_named_tracklets(connection, entries)
        exclusions = ExclusionFilter(connection)
        indices = [
            index
            for index, entry in enumerate(entries)
            if not exclusions.is_excluded(entry, [modality]) or find_entry(connection, entry.path)[1]
        ]
        entries = [entries[index] for index in indices]
        rows = list_vacant_rows(connection, modality, limit=len(entries))
        row_count = database.count_rows(connection, modality)
        rows += range(row_count, row_count + len(entries) - len(rows))
        if max(rows, default=0) >= MAX_ROW_COUNT:
            raise UserError(
                f"{database.directory} has reached the limit of {MAX_ROW_COUNT:,} {modality} images. "
                "Index into another gallery."
            )
        database.features[modality].write_rows(rows, (features[index] for index in indices))
        database.keys[modality].write_rows(rows, build_keys(entries))
        connection.executemany(f"{VACATE_STATEMENT} WHERE path = ?", [(entry.path,) for entry in entries])
        connection.executemany(
            f"REPLACE INTO entries (modality, row, {', '.join(DERIVED_COLUMNS)}, {ENTRY_COLUMNS}) "
            f"VALUES (?, ?, ?, ?{', ?' * len(Entry._fields)})",
            [
                (modality, row, _resolve_path(entry), entry.recording_time, *entry)
                for row, entry in zip(rows, entries, strict=True)
            ],
        )
        connection.executemany("REPLACE INTO thumbnails VALUES (?, ?)", (thumbnails or {}).items())
    return len(entries)


def _resolve_path(entry: Entry) -> bytes:
    return os.path.realpath(entry.path) if entry.has_file else entry.path
