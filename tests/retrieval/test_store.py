import json
import os
import sqlite3
import struct
from contextlib import closing
from datetime import UTC, datetime

import numpy as np
import pytest
from PIL import Image

from agfreid import Gallery, UserError
from agfreid.retrieval import database as database_module
from agfreid.retrieval.database import GalleryDatabase
from agfreid.retrieval.entry import Entry
from agfreid.retrieval.ranking import Ranker
from agfreid.retrieval.retention import Selection, remove_entries
from agfreid.retrieval.store import plan_update, put_entries
from agfreid.retrieval.tracklet_index import SearchFilter
from agfreid.structures.modality import Modality
from tests.retrieval.pixel_model import PixelModel, rank_entries, read_gallery_bytes, write_images

MANIFEST = '{"format": "agfreid-gallery", "version": 1, "checkpoint": "/m.pth", "fingerprint": "abc", "width": 2}'
FORMAT_1_SQL = """
CREATE TABLE entries (
    modality INTEGER, row INTEGER, path BLOB UNIQUE, size INTEGER, modified INTEGER, PRIMARY KEY (modality, row)
) WITHOUT ROWID;
INSERT INTO entries VALUES
    (0, 0, CAST('/a.jpg' AS BLOB), 10, 20), (0, 1, NULL, NULL, NULL), (0, 2, CAST('/b.jpg' AS BLOB), 11, 21),
    (1, 0, CAST('/c.jpg' AS BLOB), 12, 22);
"""


def run_sql(directory, script):
    with closing(sqlite3.connect(directory / "entries.sqlite")) as connection:
        connection.executescript(script)


def search_database(database, modality=Modality.VISIBLE):
    return rank_entries(database, [1, 2], modality, 5)


@pytest.fixture
def format_1_gallery(tmp_path):
    """A format-1 gallery, built without the package. Users have such galleries, so its content must not change."""
    directory = tmp_path / "a gallery? #1 100%"
    directory.mkdir()
    (directory / "gallery.json").write_text(MANIFEST)
    (directory / "visible.f32").write_bytes(struct.pack("<7f", 1, 0, 9, 9, 0, 1, 9))
    (directory / "infrared.f32").write_bytes(struct.pack("<2f", -1, 0))
    run_sql(directory, FORMAT_1_SQL)
    return directory


def test_format_1_is_migrated_and_accepts_changes(format_1_gallery):
    database = GalleryDatabase(format_1_gallery)
    assert database.manifest == ("/m.pth", "abc", 2)
    assert json.loads((format_1_gallery / "gallery.json").read_text())["version"] == 2
    assert (format_1_gallery / "visible.f32").read_bytes() == struct.pack("<4f", 1, 0, 0, 1)
    assert search_database(database) == [(b"/b.jpg", 2), (b"/a.jpg", 1)]
    assert search_database(database, Modality.INFRARED) == [(b"/c.jpg", -1)]
    unchanged = Entry(b"/a.jpg", 10, 20, 6)
    changed = Entry(b"/b.jpg", 11, 99, 6)
    assert plan_update(database, [unchanged, changed], Modality.VISIBLE, []).pending == {
        Modality.VISIBLE: [changed],
        Modality.INFRARED: [],
        None: [],
    }
    put_entries(database, [changed], np.array([[0, -1]]), Modality.VISIBLE)
    assert search_database(database) == [(b"/a.jpg", 1), (b"/b.jpg", -2)]
    assert remove_entries(database, Selection(sources=[b"/a.jpg"])).removed_count == 1
    assert search_database(GalleryDatabase(format_1_gallery)) == [(b"/b.jpg", -2)]


def test_format_1_entries_have_no_time_and_expire_with_their_files(format_1_gallery):
    database = GalleryDatabase(format_1_gallery)
    with database.begin() as connection:
        since = SearchFilter(since=datetime(1960, 1, 1, tzinfo=UTC))
        ranking = Ranker(database).rank_tracklets(connection, np.ones(2), Modality.VISIBLE, 5, since)
    assert (ranking.candidates, ranking.untimed_count) == ([], 2)
    gallery = Gallery(format_1_gallery)
    assert [gallery.remove(older_than=time) for time in ("1969-01-01", "1971-01-01")] == [0, 3]


@pytest.mark.parametrize("read_only_name", [".", "entries.sqlite", "visible.f32"])
def test_read_only_format_1_is_searched_without_modification(read_only_name, format_1_gallery, monkeypatch):
    content = read_gallery_bytes(format_1_gallery)
    # Permission bits do not bind root.
    monkeypatch.setattr(os, "access", lambda path, mode: (path, mode) != (format_1_gallery / read_only_name, os.W_OK))
    database = GalleryDatabase(format_1_gallery)
    assert search_database(database) == [(b"/b.jpg", 2), (b"/a.jpg", 1)]
    with pytest.raises(UserError, match="read-only"):
        remove_entries(database, Selection(sources=[b"/a.jpg"]))
    assert read_gallery_bytes(format_1_gallery) == content


def test_read_only_reader_follows_changes_by_another_user(format_1_gallery, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "access", lambda path, mode: mode != os.W_OK)
        reader = GalleryDatabase(format_1_gallery)
    writer = GalleryDatabase(format_1_gallery)
    put_entries(writer, [Entry(b"/new.jpg", 0, 0, 1)], np.array([[3, 0]]), Modality.VISIBLE)
    assert search_database(reader) == [(b"/new.jpg", 3), (b"/b.jpg", 2), (b"/a.jpg", 1)]


def test_interrupted_migration_is_repeated(format_1_gallery, monkeypatch):
    def migrate_and_interrupt(connection):
        migrate_schema(connection)
        raise KeyboardInterrupt

    migrate_schema = database_module.migrate_schema
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(database_module, "migrate_schema", migrate_and_interrupt)
        GalleryDatabase(format_1_gallery)
    assert search_database(GalleryDatabase(format_1_gallery)) == [(b"/b.jpg", 2), (b"/a.jpg", 1)]


def test_format_1_features_of_old_decoder_are_reported_and_embedded_again(format_1_gallery, tmp_path):
    paths = write_images(tmp_path / "night", 2)
    Image.fromarray(np.array([[7000, 7100], [7200, 7300]], np.uint16)).save(paths[1])
    (format_1_gallery / "gallery.json").write_text(MANIFEST.replace('"width": 2', '"width": 12'))
    np.eye(2, 12, dtype="<f4").tofile(format_1_gallery / "infrared.f32")
    rows = [
        f"(1, {row}, x'{bytes(path).hex()}', {path.stat().st_size}, {path.stat().st_mtime_ns})"
        for row, path in enumerate(paths)
    ]
    run_sql(format_1_gallery, f"DELETE FROM entries; INSERT INTO entries VALUES {', '.join(rows)}")
    gallery = Gallery(format_1_gallery, PixelModel("abc"))
    result = gallery.search(paths[0], "visible")
    assert {match.path: match.file_status for match in result.matches} == {
        str(paths[0]): "unchanged",
        str(paths[1]): "outdated",
    }
    assert "1 of the images searched have outdated features" in str(result)
    assert gallery.add(tmp_path / "night", "infrared") == 1
    assert "outdated" not in str(gallery.search(paths[0], "visible")).replace(str(tmp_path), "")


def symlink_features(directory):
    (directory / "visible.f32").rename(directory.parent / "outside")
    (directory / "visible.f32").symlink_to(directory.parent / "outside")


def make_manifest_editor(old, new):
    return lambda directory: (directory / "gallery.json").write_text(MANIFEST.replace(old, new))


@pytest.mark.parametrize(
    ("corrupt_gallery", "message"),
    [
        (make_manifest_editor('"version": 1', '"version": 3'), "format 3.*Upgrade"),
        (make_manifest_editor('"width": 2', '"width": 9999999999'), "width"),
        (make_manifest_editor('"abc"', "null"), "fingerprint"),
        (make_manifest_editor("}", ""), "not a gallery"),
        (lambda directory: os.truncate(directory / "visible.f32", 9), "has 1 rows; expected 3"),
        (lambda directory: (directory / "visible.f32").write_bytes(b"\xff" * 24), "non-finite"),
        (lambda directory: (directory / "entries.sqlite").write_bytes(b"text" * 99), "corrupt.*not a database"),
        (lambda directory: (directory / "entries.sqlite").unlink(), "missing"),
        (lambda directory: run_sql(directory, "CREATE VIEW program AS SELECT 1"), "a view or a trigger"),
        (lambda directory: run_sql(directory, "DELETE FROM entries WHERE row = 0"), "no path"),
        (symlink_features, "not a regular file"),
    ],
)
def test_corruption_is_reported(format_1_gallery, corrupt_gallery, message):
    corrupt_gallery(format_1_gallery)
    with pytest.raises(UserError, match=message):
        search_database(GalleryDatabase(format_1_gallery))


def test_full_disk_or_row_limit_leaves_entries_unchanged(format_1_gallery, monkeypatch):
    def fail_fsync(file):
        raise OSError(28, "No space left on device")

    database = GalleryDatabase(format_1_gallery)
    entries = [Entry(b"/a.jpg", 0, 0, 1), Entry(b"/new.jpg", 0, 0, 1)]
    monkeypatch.setattr(os, "fsync", fail_fsync)
    with pytest.raises(UserError, match="No space left"):
        put_entries(database, entries, np.ones((2, 2)), Modality.VISIBLE)
    monkeypatch.setattr("agfreid.retrieval.store.MAX_ROW_COUNT", 3)
    with pytest.raises(UserError, match="limit of 3"):
        put_entries(database, entries, np.ones((2, 2)), Modality.VISIBLE)
    assert search_database(database) == [(b"/b.jpg", 2), (b"/a.jpg", 1)]


def test_gallery_is_created_only_in_new_or_empty_directory(tmp_path):
    paths = write_images(tmp_path / "day", 2)
    content = read_gallery_bytes(tmp_path / "day")
    for existing_path in (tmp_path / "day", paths[0]):
        with pytest.raises(UserError, match="is not a gallery"):
            Gallery(existing_path, PixelModel()).add(paths, "visible")
    assert read_gallery_bytes(tmp_path / "day") == content
    (tmp_path / "empty").mkdir()
    assert Gallery(tmp_path / "empty", PixelModel()).add(paths, "visible") == 2
