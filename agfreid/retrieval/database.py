"""A gallery's directory: a manifest, a SQLite database of entries, and two row files per modality.

The database is authoritative. The row files are written only at rows that it does not reference and are synced before
it commits, so its transactions make every change atomic and safe across processes.
"""

import os
import shutil
import sqlite3
import tempfile
import uuid
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from agfreid.retrieval.entry import Entry
from agfreid.retrieval.manifest import (
    FORMAT_VERSION,
    MANIFEST_NAME,
    Manifest,
    make_corruption_error,
    read_manifest,
    write_manifest,
)
from agfreid.retrieval.row_files import KEYS_DTYPE, RowFile, build_keys
from agfreid.retrieval.schema import create_schema, get_schema_version, migrate_schema
from agfreid.structures.modality import Modality
from agfreid.utils.errors import UserError
from agfreid.utils.files import atomic_write

DATABASE_NAME = "entries.sqlite"
FEATURE_FILE_NAMES = {modality: f"{modality}.f32" for modality in Modality}
KEY_FILE_NAMES = {modality: f"{modality}.keys" for modality in Modality}
MAX_ROW_COUNT = 100_000_000
LOCK_TIMEOUT_SECONDS = 600

ENTRY_COLUMNS = ", ".join(Entry._fields)
DERIVED_COLUMNS = ("real_path", "recording_time")
VACATE_STATEMENT = "UPDATE entries SET " + ", ".join(f"{name} = NULL" for name in (*Entry._fields, *DERIVED_COLUMNS))


def create_database(directory: Path, manifest: Manifest) -> None:
    """Create an empty gallery atomically, unless another process creates it first."""
    temp_directory = directory.with_name(f".{directory.name}.{uuid.uuid4().hex}.partial")
    try:
        temp_directory.mkdir(parents=True)
        write_manifest(temp_directory, manifest)
        for name in (*FEATURE_FILE_NAMES.values(), *KEY_FILE_NAMES.values()):
            (temp_directory / name).touch()
        with closing(sqlite3.connect(temp_directory / DATABASE_NAME, autocommit=False)) as connection:
            create_schema(connection)
            connection.commit()
        temp_directory.rename(directory)
    except (OSError, sqlite3.Error) as error:
        if not (directory / MANIFEST_NAME).exists():
            raise UserError(f"Cannot create the gallery {directory}: {error}. Choose another path.") from error
    finally:
        shutil.rmtree(temp_directory, ignore_errors=True)


class GalleryDatabase:
    """Opens the gallery in `directory`, migrates it if its format is older, and runs transactions on it."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.manifest = read_manifest(directory)
        feature_dtype = np.dtype(("<f4", (self.manifest.width,)))
        self.features = {key: RowFile(directory / name, feature_dtype) for key, name in FEATURE_FILE_NAMES.items()}
        self._copied_database_status: tuple[int, ...] | None = None  # Set while a temporary copy is in use.
        self._check_regular_files(directory / name for name in (DATABASE_NAME, *FEATURE_FILE_NAMES.values()))
        self._migrate()
        self._check_regular_files(file.path for file in self.keys.values())

    @contextmanager
    def begin(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        """Run a transaction that sees one state of the gallery and, with `write`, is its only writer."""
        if self._is_copy_stale():
            self._migrate()
        if write and self._copied_database_status:
            raise UserError(f"The gallery {self.directory} is read-only. Check its permissions.")
        with self._connect() as connection:
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            self._check_not_replaced(connection)
            yield connection
            self._check_not_replaced(connection)
            if self._is_copy_stale():  # Its rows may no longer match the feature files.
                raise UserError(f"{self.directory} was modified while it was being read. Rerun the command.")
            if connection.total_changes:
                connection.execute("UPDATE revision SET token = random()")
            connection.commit()

    def count_rows(self, connection: sqlite3.Connection, modality: Modality) -> int:
        """Count rows, including vacant ones. After a crash the row files may be longer."""
        statement = "SELECT ifnull(max(row) + 1, 0) FROM entries WHERE modality = ?"
        (row_count,) = connection.execute(statement, [modality]).fetchone()
        for file in (self.features[modality], self.keys[modality]):
            if not isinstance(row_count, int) or not 0 <= row_count <= min(file.count_rows(), MAX_ROW_COUNT):
                cause = f"{file.path.name} has {file.count_rows():,} rows; expected {row_count:,}"
                raise make_corruption_error(self.directory, cause)
        return row_count

    def compact(self) -> None:
        """Move the last entries into the vacant rows, then truncate the row files to the referenced rows."""
        with self.begin(write=True) as connection:
            for modality in Modality:
                self._fill_vacant_rows(connection, modality)
        # Truncate after that commit, so that a crash cannot leave an entry without its feature.
        with self.begin(write=True) as connection:
            for modality in Modality:
                row_count = self.count_rows(connection, modality)
                self.features[modality].truncate_rows(row_count)
                self.keys[modality].truncate_rows(row_count)

    def erase_unreferenced_data(self) -> None:
        self.compact()
        # `secure_delete` misses the copies of a path that B-tree rebalancing leaves in a page's unused space.
        with self._connect() as connection:
            connection.execute("VACUUM")

    def _check_regular_files(self, paths: Iterator[Path]) -> None:
        for path in paths:
            # Writing through a symlink would modify a file outside the gallery.
            if path.is_symlink() or not path.is_file():
                raise make_corruption_error(self.directory, f"{path.name} is missing or is not a regular file")

    def _set_metadata_directory(self, directory: Path) -> None:
        self._database_path = directory / DATABASE_NAME
        self.keys = {modality: RowFile(directory / name, KEYS_DTYPE) for modality, name in KEY_FILE_NAMES.items()}

    def _migrate(self) -> None:
        """Upgrade an older format in place, or in a temporary directory if the gallery is read-only."""
        self._set_metadata_directory(self.directory)
        self._copied_database_status = None
        with self._connect() as connection:
            if get_schema_version(connection) >= FORMAT_VERSION:
                return
            paths = (self.directory, self._database_path, *(file.path for file in self.features.values()))
            is_writable = all(os.access(path, os.W_OK) for path in paths)
            if not is_writable:
                self._copied_database_status = self._read_database_status()
                temp_directory = tempfile.mkdtemp(prefix="agfreid-")
                weakref.finalize(self, shutil.rmtree, temp_directory, ignore_errors=True)
                self._set_metadata_directory(Path(temp_directory))
                connection.execute("VACUUM INTO ?", [str(self._database_path)])
        with self._connect() as connection:
            connection.execute("BEGIN IMMEDIATE")
            if get_schema_version(connection) < FORMAT_VERSION:  # Another process may have migrated it by now.
                if is_writable:
                    write_manifest(self.directory, self.manifest)  # First, so that older versions reject the gallery.
                empty_keys = build_keys([Entry(b"", 0, 0, 0)]).tobytes()
                for modality in Modality:
                    with atomic_write(self.keys[modality].path) as file:
                        file.write(empty_keys * min(self.features[modality].count_rows(), MAX_ROW_COUNT))
                migrate_schema(connection)
            connection.commit()
        if is_writable:
            self.erase_unreferenced_data()  # Format 1 left removed paths and features in its files.

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        uri = f"{self._database_path.absolute().as_uri()}?mode=rw"
        try:
            with closing(
                sqlite3.connect(uri, timeout=LOCK_TIMEOUT_SECONDS, isolation_level=None, uri=True)
            ) as connection:
                connection.executescript("PRAGMA trusted_schema = OFF; PRAGMA secure_delete = ON")
                # A view or a trigger would run code from the file.
                if connection.execute("SELECT 1 FROM sqlite_master WHERE type NOT IN ('table', 'index')").fetchall():
                    raise make_corruption_error(self.directory, f"{DATABASE_NAME} contains a view or a trigger")
                yield connection
        except (OSError, sqlite3.OperationalError) as error:
            raise UserError(
                f"Cannot access the gallery {self.directory}: {error}. Its committed entries are intact. "
                "Check its permissions and the free disk space, then rerun the command."
            ) from error
        except sqlite3.DatabaseError as error:
            raise make_corruption_error(self.directory, f"{DATABASE_NAME}: {error}") from error

    def _is_copy_stale(self) -> bool:
        return bool(self._copied_database_status) and self._copied_database_status != self._read_database_status()

    def _read_database_status(self) -> tuple[int, ...]:
        try:
            status = (self.directory / DATABASE_NAME).stat()
        except OSError as error:
            raise UserError(f"Cannot access the gallery {self.directory}: {error}. Check the path.") from error
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _check_not_replaced(self, connection: sqlite3.Connection) -> None:
        is_same_model = read_manifest(self.directory).has_same_model(self.manifest)
        if not is_same_model or get_schema_version(connection) != FORMAT_VERSION:
            raise UserError(
                f"{self.directory} was replaced by a gallery of another model or format after it was opened. "
                "Open it again with Gallery(path)."
            )

    def _fill_vacant_rows(self, connection: sqlite3.Connection, modality: Modality) -> None:
        vacant_rows = list_vacant_rows(connection, modality)
        if not vacant_rows:
            return
        row_count = self.count_rows(connection, modality)
        entry_count = row_count - len(vacant_rows)
        target_rows = [row for row in vacant_rows if row < entry_count]
        source_rows = sorted(set(range(entry_count, row_count)).difference(vacant_rows))
        for file in (self.features[modality], self.keys[modality]):
            file.write_rows(target_rows, map(file.map_rows(row_count).__getitem__, source_rows))
        connection.execute("DELETE FROM entries WHERE path IS NULL AND +modality = ?", [modality])
        connection.executemany(
            "UPDATE entries SET row = ? WHERE modality = ? AND row = ?",
            [(target, modality, source) for target, source in zip(target_rows, source_rows, strict=True)],
        )


def find_entry(connection: sqlite3.Connection, path: bytes) -> tuple[Modality, Entry] | tuple[None, None]:
    """Return the modality and the entry stored for `path`."""
    fields = connection.execute(f"SELECT modality, {ENTRY_COLUMNS} FROM entries WHERE path = ?", [path]).fetchone()
    return (Modality(fields[0] != 0), Entry(*fields[1:])) if fields else (None, None)


def list_vacant_rows(connection: sqlite3.Connection, modality: Modality, limit: int = MAX_ROW_COUNT) -> list[int]:
    # The unary + makes SQLite use the index on `path` instead of scanning the modality.
    statement = (
        "SELECT row FROM entries WHERE path IS NULL AND +modality = ? AND typeof(row) = 'integer' AND +row >= 0 LIMIT ?"
    )
    return [row for (row,) in connection.execute(statement, (modality, limit))]
