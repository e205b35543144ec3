import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from agfreid import Gallery, UserError
from agfreid.retrieval import indexing
from agfreid.retrieval.database import GalleryDatabase, create_database
from agfreid.retrieval.entry import Entry
from agfreid.retrieval.manifest import Manifest
from agfreid.retrieval.retention import Selection, remove_entries
from agfreid.retrieval.store import put_entries
from agfreid.structures.modality import Modality
from tests.retrieval.pixel_model import (
    PixelModel,
    assert_gallery_contains,
    compute_feature,
    rank_entries,
    read_gallery_bytes,
    write_images,
)


def assert_erased(gallery, paths):
    content = read_gallery_bytes(gallery.path)
    assert b"secret" not in content
    assert not any(compute_feature(path).tobytes() in content for path in paths)


def test_remove_erases_deleted_directory_and_keeps_paths_with_same_prefix(
    gallery, tmp_path, run_cli, run_cli_expecting_error
):
    removed = write_images(tmp_path / "cam1/secret", 3)
    kept = write_images(tmp_path / "cam10", 3, seed=1) + write_images(tmp_path, ["cam1.png"], seed=2)
    gallery.add(removed + kept, "visible")
    assert compute_feature(removed[0]).tobytes() in read_gallery_bytes(gallery.path)
    (tmp_path / "cam1").rename(tmp_path / "moved")
    command = ("index", "absent.pth", tmp_path / "cam1", gallery.path, "--remove")
    assert "has no entry" in run_cli_expecting_error(*command, "--modality", "infrared")
    assert "Removed 3." in run_cli(*command)
    assert_gallery_contains(gallery, kept)
    assert_erased(gallery, (tmp_path / "moved/secret").iterdir())


@pytest.mark.parametrize(("path", "message"), [("", "empty or invalid path"), ("/", "root directory")])
def test_unset_shell_variable_removes_nothing(gallery, tmp_path, monkeypatch, run_cli_expecting_error, path, message):
    paths = write_images(tmp_path / "day", 3)
    gallery.add(paths, "visible")
    monkeypatch.chdir(tmp_path)
    assert message in run_cli_expecting_error("index", "model.pth", paths[0], path, gallery.path, "--remove")
    assert_gallery_contains(gallery, paths)
    monkeypatch.chdir(gallery.path)
    with pytest.raises(UserError, match="gallery has an empty"):
        Gallery("")


def test_large_removal_leaves_no_path_bytes_and_no_vacant_rows(tmp_path):
    create_database(tmp_path / "gallery", Manifest("model.pth", "pixels", 2))
    database = GalleryDatabase(tmp_path / "gallery")
    numbers = np.random.default_rng(0).permutation(10_000)
    entries = [Entry(b"/%s/%d.jpg" % (b"secret" if number % 10 else b"kept", number), 0, 0, 1) for number in numbers]
    put_entries(database, entries, np.stack([numbers, numbers], axis=1), Modality.VISIBLE)
    assert remove_entries(database, Selection(sources=[b"/secret"])).removed_count == 9000
    assert b"secret" not in read_gallery_bytes(database.directory)
    stored = np.fromfile(database.directory / "visible.f32", "<f4")
    assert sorted(stored[::2]) == list(range(0, 10_000, 10))
    matches = rank_entries(database, [1, 0], Modality.VISIBLE, 1000)
    assert all(path == b"/kept/%d.jpg" % similarity for path, similarity in matches)


def test_remove_erases_features_of_failed_add(gallery, tmp_path, monkeypatch):
    def fail_fsync(file):
        raise OSError(28, "No space left on device")

    paths = write_images(tmp_path / "secret", 6)
    gallery.add(paths[0], "visible")
    with monkeypatch.context() as patch, pytest.raises(UserError, match="No space left"):
        patch.setattr(os, "fsync", fail_fsync)
        gallery.add(paths, "visible")
    assert compute_feature(paths[5]).tobytes() in read_gallery_bytes(gallery.path)
    gallery.remove(tmp_path / "secret")
    assert_erased(gallery, paths)


def test_remove_erases_features_stored_under_corrected_modality(gallery, tmp_path):
    paths = write_images(tmp_path / "secret", 3)
    gallery.add(tmp_path / "secret", "visible")
    gallery.add(tmp_path / "secret", "infrared")
    assert gallery.remove(tmp_path / "secret", "infrared") == 3
    assert_erased(gallery, paths)


@pytest.mark.parametrize("removed_name", ["secret", "directory_link", "file_links"])
def test_remove_covers_every_symlinked_path(gallery, tmp_path, removed_name):
    site = tmp_path / "site"
    paths = write_images(site / "secret", 2)
    (site / "directory_link").symlink_to("secret")
    (site / "file_links").mkdir()
    for path in paths:
        (site / "file_links" / path.name).symlink_to(path)
    assert gallery.add(list(site.iterdir()), "visible") == 6
    assert gallery.remove(site / removed_name) == 6
    assert_erased(gallery, paths)
    assert gallery.index_images(site, "visible").embedded_count == 0
    assert gallery.add(site / removed_name, "visible") == 2


def test_removed_images_stay_excluded_until_named(gallery, tmp_path):
    kept = write_images(tmp_path / "day/kept", 3)
    removed = write_images(tmp_path / "day/secret", 3, seed=1)
    gallery.add(tmp_path / "day", "visible")
    gallery.remove([tmp_path / "day/secret", kept[0]])
    removed += write_images(tmp_path / "day/secret", ["later.png"], seed=2)
    with pytest.warns(UserWarning, match="Excluded 5 image"):
        assert gallery.add(tmp_path / "day", "visible") == 0
    assert_gallery_contains(gallery, kept[1:])
    assert_erased(gallery, removed)

    assert gallery.add(removed[0], "visible") == 1
    assert gallery.add([tmp_path / "day/secret", kept[0]], "visible") == 4
    new_paths = write_images(tmp_path / "day/secret", ["new.png"], seed=3)
    assert gallery.add(tmp_path / "day", "visible") == 1
    assert_gallery_contains(gallery, kept + removed + new_paths)


def test_removed_images_do_not_return_under_other_modality(gallery, tmp_path):
    write_images(tmp_path / "day/secret", 3)
    gallery.add(tmp_path / "day", "visible")
    gallery.remove(tmp_path / "day/secret")
    assert gallery.index_images(tmp_path / "day", "infrared").embedded_count == 0


def test_removal_during_add_is_not_undone(tmp_path, monkeypatch):
    def remove_before_third_batch(embedded_count):
        if embedded_count == 2:
            Gallery(gallery.path).remove(tmp_path / "day/secret")

    monkeypatch.setattr(indexing, "COMMIT_INTERVAL_SECONDS", 0)
    paths = write_images(tmp_path / "day/secret", 5)
    kept = write_images(tmp_path / "day/z", 2, seed=1)
    gallery = Gallery(tmp_path / "gallery", PixelModel(before_batch=remove_before_third_batch))
    gallery.add(tmp_path / "day", "visible")
    assert_gallery_contains(gallery, kept)
    assert_erased(gallery, paths)


def test_remove_and_count_do_not_import_torch(gallery, tmp_path, pytestconfig):
    gallery.add(write_images(tmp_path / "day", 2), "visible")
    shutil.rmtree(tmp_path / "day")
    script = "import sys; from agfreid.cli.main import main; main(sys.argv[1:]); assert 'torch' not in sys.modules"
    command = [sys.executable, "-c", script, "index", "model.pth", tmp_path / "day", gallery.path, "--remove"]
    assert "Removed 2." in subprocess.check_output(command, cwd=pytestconfig.rootpath, text=True)
