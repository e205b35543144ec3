"""Removal by tracklet, camera and age."""

import os
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock

from agfreid import UserError, extract_tracklets
from agfreid.retrieval.database import GalleryDatabase
from agfreid.retrieval.entry import compute_key
from agfreid.retrieval.times import to_microseconds
from agfreid.visualization.page import encode_thumbnail
from tests.retrieval.pixel_model import compute_feature, read_gallery_bytes, write_images
from tests.retrieval.tracklet_datasets import QUERY, add_tracklet, list_tracklet_ids, search_all
from tests.video.clips import detect_rectangles, draw_walk, read_rows, write_video

SECRET_TIME = "2020-02-20T20:20:20+00:00"


@pytest.fixture
def root(tmp_path):
    return tmp_path / "tracklets"


def format_age(**age):
    return (datetime.now(UTC) - timedelta(**age)).isoformat()


def read_tree_bytes(root):
    return b"".join(bytes(path) + (path.read_bytes() if path.is_file() else b"") for path in root.rglob("*"))


@pytest.mark.parametrize(
    "condition", [("--tracklet", "secret_1"), ("--camera", "secret_camera"), ("--older-than", "2021-01-01")]
)
def test_removal_leaves_no_byte_in_gallery_or_dataset(gallery, root, run_cli, run_cli_expecting_error, condition):
    add_tracklet(root, "first", crop_count=1)
    paths = add_tracklet(root, "secret_1", "secret_camera", SECRET_TIME, crop_count=5)
    add_tracklet(root, "last", crop_count=2)
    gallery.add([*paths[:4], root / "train/visible/first", root / "train/visible/last"])
    numbers = [compute_key("secret_camera"), to_microseconds(datetime.fromisoformat(SECRET_TIME))]
    traces = [b"secret", b"2020-02-20", *(compute_feature(path).tobytes() for path in paths[:4])]
    traces += [np.int64(number).tobytes() for number in numbers]
    assert all(trace in read_gallery_bytes(gallery.path) for trace in traces)

    assert "--delete-crops" in run_cli_expecting_error("remove", gallery.path, *condition)
    assert gallery.count("visible") == 7
    output = run_cli("remove", gallery.path, *condition, "--delete-crops")
    assert "Removed 4." in output
    assert "Deleted 5 image file(s)." in output
    content = read_gallery_bytes(gallery.path) + read_tree_bytes(root)
    assert [trace for trace in traces if trace in content] == []
    assert gallery.add(root) == 0
    assert list_tracklet_ids(gallery, camera="gate") == ["first", "last"]


def test_removal_erases_thumbnail_of_array(gallery):
    gallery.add(QUERY, "visible", color_order="rgb", camera="secret")
    trace = encode_thumbnail(QUERY)[-60:].encode()
    assert trace in read_gallery_bytes(gallery.path)
    assert gallery.remove(camera="secret") == 1
    assert trace not in read_gallery_bytes(gallery.path)
    assert compute_feature(QUERY).tobytes() not in read_gallery_bytes(gallery.path)


def move_dataset(root):
    shutil.move(root, root.with_name("moved"))
    return root.with_name("moved")


def correct_camera_and_time(root):
    table_path = root / "tracklets.csv"
    table_path.write_text(table_path.read_text().replace(",yard,", ",court,").replace("+08:00", "+09:00"))
    return root


def delete_table(root):
    (root / "tracklets.csv").unlink()
    return root


@pytest.mark.parametrize("change_dataset", [Path, move_dataset, correct_camera_and_time, delete_table])
def test_index_does_not_restore_removed_tracklet_unless_named(gallery, root, run_cli, change_dataset):
    paths = add_tracklet(root, "removed", "yard")
    gallery.add(paths[:2])
    assert "2 image file(s) of the removed entries remain" in run_cli(
        "remove", gallery.path, "--camera", "yard", "--keep-crops"
    )
    add_tracklet(root, "later", "yard", crop_count=1)
    root = change_dataset(root)
    with pytest.warns(UserWarning, match="Excluded 3 image"):
        assert gallery.add(root, "visible") == 1
    assert gallery.add(root / "train/visible/removed", "visible") == 3
    assert gallery.add(root) == 0


def rename_tracklet(root, old_name, new_name):
    """Imitate a second extraction of a video, which gives its tracklets new IDs."""
    (root / "train/visible" / old_name).rename(root / "train/visible" / new_name)
    (root / "tracklets.csv").write_text((root / "tracklets.csv").read_text().replace(old_name, new_name))


def test_second_extraction_replaces_entries_and_does_not_restore_removed_tracklet(gallery, root, run_cli):
    for name in ("old_kept", "old_removed"):
        add_tracklet(root, name, video="growing.mp4")
    (deleted_path,) = add_tracklet(root, "only_in_gallery", crop_count=1)
    gallery.add(root)
    gallery.remove(tracklet_id="old_removed", delete_crops=False)
    deleted_path.unlink()
    rename_tracklet(root, "old_kept", "new_kept")
    rename_tracklet(root, "old_removed", "new_removed")
    assert "Erased 3 entries" in run_cli("index", "model.pth", root, gallery.path)
    assert list_tracklet_ids(gallery) == ["new_kept", "only_in_gallery"]
    assert b"old_kept" not in read_gallery_bytes(gallery.path)
    assert gallery.index_images(move_dataset(root)).superseded_count == 3
    assert gallery.count("visible") == 4


@pytest.mark.parametrize("condition", [{"camera": "gate"}, {"older_than": "30d"}])
def test_extraction_with_other_settings_does_not_restore_removed_footage(gallery, root, condition):
    add_tracklet(root, "old", start=format_age(days=40), video="gate.mp4")
    gallery.add(root)
    gallery.remove(**condition, delete_crops=True)
    add_tracklet(root, "other_frames", start=format_age(days=40, seconds=1), video="gate.mp4")
    add_tracklet(root, "new_recording", start=format_age(seconds=0), video="gate.mp4")
    assert len(gallery.index_images(root).excluded_paths) == 3
    assert list_tracklet_ids(gallery) == ["new_recording"]


def test_overwrite_of_a_moved_video_replaces_entries_and_keeps_removals(gallery, root, tmp_path):
    for name in ("gate", "yard"):
        write_video(tmp_path / "videos" / f"{name}.mp4", draw_walk(20 + (name == "yard")))
    extract_tracklets(tmp_path / "videos", root, detector=detect_rectangles)
    gallery.add(root)
    gallery.remove(camera="yard", delete_crops=True)
    old_count = gallery.count("visible")
    (tmp_path / "videos").rename(tmp_path / "archive")
    (tmp_path / "archive/gate.mp4").rename(tmp_path / "archive/north_20260111_171600.mp4")
    extract_tracklets(tmp_path / "archive", root, detector=detect_rectangles, overwrite=True)
    assert gallery.index_images(root).superseded_count == old_count > 0
    assert [match.camera for match in search_all(gallery).matches] == ["north"]


def test_removal_survives_reruns_of_real_extraction(gallery, root, tmp_path, monkeypatch):
    def extract_and_index(**options):
        extract_tracklets(tmp_path / "videos", root, **options)
        gallery.index_images(root)
        return sorted(match.camera for match in search_all(gallery).matches)

    # Only a hub model's detections are cached.
    monkeypatch.setattr("agfreid.video.hub_detector.HubDetector", lambda *arguments: detect_rectangles)
    for name in ("gate", "yard"):
        write_video(tmp_path / "videos" / name / f"{name}_20260111_170000.mp4", draw_walk())
    assert extract_and_index() == ["gate", "yard"]
    assert list(root.glob(".extraction/detections/*"))
    gallery.remove(camera="yard", delete_crops=True)
    assert not list(root.glob(".extraction/detections/*"))
    assert extract_and_index() == ["gate"]
    assert {row.camera for row in read_rows(root)} == {"gate"}
    assert extract_and_index(overwrite=True, sample_rate=3, max_crops=3) == ["gate"]
    assert gallery.count("visible") == 3


def test_crops_are_not_deleted_during_extraction(gallery, root):
    paths = add_tracklet(root, "a")
    gallery.add(root)
    with FileLock(root / ".extraction/lock"), pytest.raises(UserError, match="extract-tracklets is writing"):
        gallery.remove(tracklet_id="a", delete_crops=True)
    assert gallery.count("visible") == sum(path.exists() for path in paths) == 3


def test_new_footage_that_reuses_removed_id_is_indexed(gallery, root):
    add_tracklet(root, "1")
    gallery.add(root)
    gallery.remove(tracklet_id=1, delete_crops=True)
    assert gallery.add(root) == 0
    add_tracklet(root, "1", start="2026-01-12T08:00:00+08:00")
    assert gallery.add(root) == 3


def test_delete_crops_keeps_later_files_at_same_paths(gallery, root):
    add_tracklet(root, "1")
    gallery.add(root)
    shutil.rmtree(root)
    for path in add_tracklet(root, "1", start="2026-01-12T08:00:00+08:00"):
        os.utime(path, (1, 1))
    content = read_tree_bytes(root)
    assert gallery.remove_entries(tracklet_id=1, delete_crops=True)[:3] == (3, 0, 3)
    assert read_tree_bytes(root) == content


def test_age_removes_whole_tracklets_and_dates_untimed_images_by_their_files(gallery, root, tmp_path, run_cli):
    add_tracklet(root, "straddling", start=format_age(days=30, minutes=1))
    add_tracklet(root, "other_camera", "yard", start=format_age(days=31))
    add_tracklet(root, "recent", start=format_age(days=29))
    add_tracklet(root, "untimed_new", start=None)
    old_paths = [*add_tracklet(root, "untimed_old", start=None), *write_images(tmp_path / "loose", 1)]
    for path in old_paths:
        os.utime(path, (1e9, 1e9))
    gallery.add([root, tmp_path / "loose"], "visible")
    output = run_cli("remove", gallery.path, "--older-than", "30d", "--camera", "gate", "--keep-crops")
    assert "Removed 6." in output
    assert "3 remaining image(s) have no recording time" in output
    assert gallery.remove(older_than=timedelta(days=30), delete_crops=False) == 4
    assert gallery.index_images([root, tmp_path / "loose"]).embedded_count == 0
    assert list_tracklet_ids(gallery) == ["recent", "untimed_new"]
    assert "Removed 0." in run_cli("remove", gallery.path, "--older-than", "30d")


def test_invalid_selection_removes_nothing(gallery, root, run_cli_expecting_error):
    for camera in ("gate", "yard"):
        gallery.add(QUERY, "visible", color_order="rgb", camera=camera, tracklet_id=1)
    for arguments, message in [
        ((), "got neither"),
        (("--modality", "visible"), "got neither"),
        ((root, "--camera", "gate"), "got both"),
        (("--camera", ""), "camera must be"),
        (("--camera", "gate", "--camera", "gaet"), "no entry from camera 'gaet'"),
        (("--tracklet", "1"), "2 tracklets have the ID '1'. Add --camera"),
        (("--tracklet", "2"), "no tracklet '2'"),
        (("--older-than", "30"), "--older-than must be"),
        (("--older-than", "3m"), "--older-than must be"),
        (("--older-than", "2999-01-01"), "in the future"),
    ]:
        assert message in run_cli_expecting_error("remove", gallery.path, *arguments)
    assert gallery.count("visible") == 2


def test_failed_file_deletion_and_interrupted_erasure_are_completed_by_rerun(gallery, root, monkeypatch):
    def fail_unlink(path, missing_ok=False):
        raise PermissionError(13, "Permission denied")

    feature = compute_feature(add_tracklet(root, "secret")[0]).tobytes()
    gallery.add(root)
    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"Cannot delete .*Permission denied"):
        patch.setattr(Path, "unlink", fail_unlink)
        gallery.remove(tracklet_id="secret", delete_crops=True)
    with monkeypatch.context() as patch:
        patch.setattr(GalleryDatabase, "erase_unreferenced_data", lambda database: None)
        assert gallery.remove(tracklet_id="secret", delete_crops=True) == 3
    assert feature in read_gallery_bytes(gallery.path)
    with pytest.raises(UserError, match="no tracklet"):
        gallery.remove(tracklet_id="secret", delete_crops=True)
    assert feature not in read_gallery_bytes(gallery.path)
