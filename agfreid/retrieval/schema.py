"""The tables of `entries.sqlite` and the migration between format versions."""

import os
import sqlite3

from agfreid.datasets.images import is_decoding_changed
from agfreid.utils.progress import make_progress_bar

# A row whose path is null is vacant: its feature is ignored until compaction deletes it.
_CREATE_FORMAT_1 = """CREATE TABLE entries (
    modality INTEGER, row INTEGER, path BLOB UNIQUE, size INTEGER, modified INTEGER, PRIMARY KEY (modality, row)
) WITHOUT ROWID"""

_FORMAT_2_COLUMNS = (
    *("source_length INTEGER", "decoder_version INTEGER", "real_path BLOB"),
    *("camera TEXT", "timestamp TEXT", "recording_time INTEGER", "tracklet_id TEXT", "tracklet_key INTEGER"),
    *("box TEXT", "video TEXT", "video_time REAL", "dataset BLOB", "listed_modality INTEGER", "location_key INTEGER"),
)

_MIGRATE_TO_FORMAT_2 = (
    *(f"ALTER TABLE entries ADD COLUMN {column}" for column in _FORMAT_2_COLUMNS),
    """UPDATE entries SET source_length = get_parent_length(path), decoder_version = get_decoder_version(path),
        real_path = get_real_path(path) WHERE typeof(path) = 'blob'""",
    "CREATE INDEX entries_by_real_path ON entries (real_path)",
    "CREATE INDEX entries_by_decoder_version ON entries (modality, decoder_version)",
    "CREATE INDEX entries_by_camera ON entries (camera) WHERE camera IS NOT NULL",
    "CREATE INDEX entries_by_tracklet_id ON entries (tracklet_id, recording_time) WHERE tracklet_id IS NOT NULL",
    """CREATE TABLE exclusions (
        digest BLOB, modality INTEGER, source_digest BLOB, PRIMARY KEY (digest, modality, source_digest)
    ) WITHOUT ROWID""",
    "CREATE INDEX exclusions_by_source ON exclusions (source_digest)",
    "CREATE TABLE removed_tracklets (key INTEGER PRIMARY KEY)",
    "CREATE TABLE removed_videos (key INTEGER PRIMARY KEY, cutoff INTEGER)",
    "CREATE TABLE thumbnails (path BLOB PRIMARY KEY, data_uri TEXT)",
    # Each change draws a new token, which tells a reader that its cached index is stale.
    "CREATE TABLE revision AS SELECT random() AS token",
    "PRAGMA user_version = 2",
)


def create_schema(connection: sqlite3.Connection) -> None:
    connection.execute(_CREATE_FORMAT_1)
    migrate_schema(connection)


def get_schema_version(connection: sqlite3.Connection) -> int:
    """Return the format version. Format 1 left `user_version` at 0."""
    return connection.execute("PRAGMA user_version").fetchone()[0] or 1


def migrate_schema(connection: sqlite3.Connection) -> None:
    """Upgrade a format-1 database in the caller's transaction. Reads the header of every indexed image."""
    with make_progress_bar("Upgrading the gallery") as progress_bar:

        def get_decoder_version(path: bytes) -> int:
            progress_bar.update()
            return 1 if _depends_on_decoder(os.fsdecode(path)) else 2

        connection.create_function("get_decoder_version", 1, get_decoder_version)
        connection.create_function("get_parent_length", 1, lambda path: len(os.path.dirname(path)))
        connection.create_function("get_real_path", 1, os.path.realpath)
        for statement in _MIGRATE_TO_FORMAT_2:
            connection.execute(statement)


def _depends_on_decoder(path: str) -> bool:
    if os.path.isfile(path) and os.access(path, os.R_OK):
        return is_decoding_changed(path)
    # The file may be on an unmounted disk. Only these formats can hold the affected pixel types.
    return path.lower().endswith((".png", ".tif", ".tiff"))
