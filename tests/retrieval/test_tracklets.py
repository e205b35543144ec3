"""Indexing and searching tracklets."""

import csv
import json
import os
import random
import subprocess
import sys
import time
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pytest
from PIL import Image

from agfreid import Gallery, UserError
from agfreid.cli.main import main
from agfreid.retrieval import tracklet_index
from agfreid.retrieval.times import parse_time
from tests.retrieval.pixel_model import compute_feature, write_images
from tests.retrieval.tracklet_datasets import (
    QUERY,
    START_TIME,
    add_tracklet,
    compute_mean_similarity,
    list_tracklet_ids,
    search_all,
)
from tests.visualization.browser import HOSTILE_NAME, open_page


@pytest.fixture
def root(tmp_path):
    return tmp_path / "tracklets"


@pytest.fixture
def berlin_time_zone():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


def test_extracted_directory_is_indexed_without_options_and_again_after_it_grows(gallery, root, capsys):
    def run_index():
        main(["index", "model.pth", str(root), str(gallery.path)])
        output = capsys.readouterr()
        assert output.err == ""
        return output.out

    add_tracklet(root, "day")
    add_tracklet(root, "false_color", modality="infrared", crop_count=2)
    add_tracklet(root, "lying", crop_count=1, shape=(100, 200))
    assert "Embedded 6 " in run_index()
    assert (gallery.count("visible"), gallery.count("infrared")) == (4, 2)
    add_tracklet(root, "later", crop_count=4)
    assert "Embedded 4 " in run_index()
    assert "Embedded 0 " in run_index()
    assert list_tracklet_ids(gallery) == ["day", "false_color", "later", "lying"]


def test_tracklet_is_one_match_with_mean_similarity_and_metadata(gallery, root, run_cli, tmp_path):
    crops = {f"t{index}": add_tracklet(root, f"t{index}", crop_count=index + 1) for index in range(6)}
    (query,) = write_images(tmp_path / "query", 1, shape=(2, 2))
    gallery.add(root)
    command = ("search", gallery.path, query, "--top", 4, "--checkpoint", "model.pth", "--out")
    table = run_cli(*command, tmp_path / "result.json")
    assert "The 4 of 6 visible tracklets most similar to 1 infrared image." in table
    assert "not an identification" in table
    query_pixels = np.asarray(Image.open(query).convert("RGB"))
    expected = {name: compute_mean_similarity(paths, [query_pixels]) for name, paths in crops.items()}
    matches = json.loads((tmp_path / "result.json").read_text())["matches"]
    assert [match["tracklet_id"] for match in matches] == sorted(expected, key=expected.get, reverse=True)[:4]
    for match in matches:
        paths = crops[match["tracklet_id"]]
        best_index = np.argmax([compute_feature(path) @ compute_feature(query_pixels) for path in paths])
        assert match["similarity"] == pytest.approx(expected[match["tracklet_id"]], abs=1e-6)
        assert (match["camera"], match["timestamp"], match["image_count"]) == ("gate", START_TIME, len(paths))
        assert match["end_timestamp"] == f"2026-01-11T17:0{len(paths) - 1}:00+08:00"
        assert match["path"] == str(paths[best_index])
        assert (match["box"][1], match["video_time"]) == (best_index, 60 * best_index)
        assert [crop["path"] for crop in match["crops"]] == list(map(str, paths))
        assert f"gate    2026-01-11 17:00:00+08:00  {match['tracklet_id']}" in table
    run_cli(*command, tmp_path / "result.csv")
    rows = list(csv.DictReader((tmp_path / "result.csv").read_text().splitlines()))
    assert [(row["tracklet_id"], row["timestamp"], float(row["y1"])) for row in rows] == [
        (match["tracklet_id"], START_TIME, match["box"][1]) for match in matches
    ]


def test_table_applies_to_parent_subdirectory_and_symlink(model, root, tmp_path):
    paths = add_tracklet(root, "a")
    (tmp_path / "link").symlink_to(root / "train/visible")
    for index, source in enumerate([root / "train", paths[0].parent, paths, tmp_path / "link", tmp_path]):
        gallery = Gallery(tmp_path / f".gallery{index}", model)
        assert gallery.add(source) == 3
        assert list_tracklet_ids(gallery, camera="gate") == ["a"]


def test_equal_ids_of_two_datasets_are_separate_tracklets(gallery, tmp_path):
    add_tracklet(tmp_path / "monday", "1")
    add_tracklet(tmp_path / "tuesday", "1", start="2026-01-12T17:00:00+08:00")
    gallery.add([tmp_path / "monday", tmp_path / "tuesday"])
    assert list_tracklet_ids(gallery) == ["1", "1"]
    with pytest.raises(UserError, match="2 tracklets have the ID '1'"):
        gallery.search(tracklet_id=1)


def test_unlisted_crops_wait_for_table_and_edits_to_table_are_applied(gallery, root):
    add_tracklet(root, "a")
    write_images(root / "train/visible/unfinished", 2)
    with pytest.warns(UserWarning, match=r"2 crop\(s\) that tracklets.csv does not list"):
        assert gallery.add(root) == 3
    add_tracklet(root, "unfinished")
    table_path = root / "tracklets.csv"
    table_path.write_text(table_path.read_text().replace(",a,gate,visible", ",a,yard,infrared"))
    assert gallery.add(root) == 6
    assert list_tracklet_ids(gallery, camera="yard", among="infrared") == ["a"]
    assert list_tracklet_ids(gallery, camera="gate") == ["unfinished"]
    with pytest.raises(UserError, match="Omit those arguments"):
        gallery.add(root, camera="gate")


def test_stated_modality_overrides_table_and_outlasts_auto(gallery, root):
    paths = add_tracklet(root, "thermal")
    gallery.add(root)
    with pytest.warns(UserWarning, match="overrides"):
        assert gallery.add(paths[0].parent, "infrared") == 3
    assert gallery.add(root) == 0
    assert list_tracklet_ids(gallery, among="infrared") == ["thermal"]
    assert gallery.search(paths[0], among="all").modality.name == "INFRARED"


def test_auto_modality_is_detected_per_image(gallery, tmp_path, root):
    color = write_images(tmp_path / "crops", ["a.png", "c.png"], shape=(8, 4, 3))
    gray = write_images(tmp_path / "crops", ["b.png", "d.png", "e.png"], shape=(8, 4))
    assert gallery.add(tmp_path / "crops", camera="gate") == 5
    assert gallery.add(tmp_path / "crops") == 0
    for query, expected in [(gray[0], color), (Image.open(color[0]), gray)]:
        assert {match.path for match in gallery.search(query, camera="gate").matches} == set(map(str, expected))
    false_color = add_tracklet(root, "thermal", modality="infrared")
    assert {match.path for match in gallery.search(false_color[0].parent).matches} == set(map(str, color))
    with pytest.raises(UserError, match="2 visible and 3 infrared"):
        gallery.search(tmp_path / "crops")


def test_time_filter_compares_instants_and_keeps_overlapping_tracklets(gallery, root, berlin_time_zone):
    add_tracklet(root, "shanghai")  # 09:00 to 09:02 UTC
    add_tracklet(root, "new_york", "yard", "2026-01-11T17:00:00-05:00")  # 22:00 to 22:02 UTC
    add_tracklet(root, "untimed", start=None)
    gallery.add(root)
    for since, until, expected in [
        (None, None, ["new_york", "shanghai", "untimed"]),
        ("2026-01-11T09:02Z", None, ["new_york", "shanghai"]),
        ("2026-01-11T09:02:01Z", None, ["new_york"]),
        (None, "2026-01-11T09:00Z", ["shanghai"]),
        (None, "2026-01-11T08:59:59Z", []),
        ("2026-01-11 10:00:20", datetime(2026, 1, 11, 10, 0, 40), ["shanghai"]),
        ("2026-01-11", date(2026, 1, 11), ["new_york", "shanghai"]),
        ("1h", None, []),
    ]:
        assert list_tracklet_ids(gallery, since=since, until=until) == expected, (since, until)
    result = search_all(gallery, since="2026-01-11 12:00")
    assert "since 2026-01-11 12:00:00+01:00" in result.summary
    assert "1 tracklet(s) or image(s) have no recording time" in " ".join(result.notes)
    assert "no recording time" not in str(search_all(gallery, since="2026-01-11", camera="yard"))
    assert "There are no visible and infrared entries since" in str(search_all(gallery, since="2030-01-01"))
    assert "gate.mp4 at 0:00:00" in str(search_all(gallery))


def test_repeated_hour_of_daylight_saving_is_covered_by_both_bounds(berlin_time_zone):
    assert parse_time("2026-10-25 02:30", "since") == datetime(2026, 10, 25, 0, 30, tzinfo=UTC)
    assert parse_time("2026-10-25 02:30", "until", is_upper_bound=True) == datetime(2026, 10, 25, 1, 30, tzinfo=UTC)


@pytest.mark.parametrize("max_gathered_fraction", [0, 1])
def test_filtered_search_after_random_changes_matches_reference(gallery, model, monkeypatch, max_gathered_fraction):
    monkeypatch.setattr(tracklet_index, "MAX_GATHERED_FRACTION", max_gathered_fraction)
    monkeypatch.setattr(tracklet_index, "GATHER_BYTES", 200)
    rng = random.Random(max_gathered_fraction)
    pixel_rng = np.random.default_rng(0)
    start = datetime.fromisoformat(START_TIME)
    writer = Gallery(gallery.path, model)
    tracklets = {}
    for step in range(20):
        if step % 4 == 3:
            camera, name = rng.choice(list(tracklets))
            assert writer.remove(tracklet_id=name, camera=camera) == len(tracklets.pop((camera, name)))
        else:
            images = pixel_rng.integers(0, 256, (6, 2, 2, 3), np.uint8)
            cameras, names = rng.choices("abc", k=6), rng.choices("012345", k=6)
            times = [start + timedelta(seconds=rng.randrange(500)) for _ in images]
            writer.add(images, "visible", color_order="rgb", camera=cameras, tracklet_id=names, timestamp=times)
            for camera, name, image, timestamp in zip(cameras, names, images, times, strict=True):
                tracklets.setdefault((camera, name), {})[timestamp, image.tobytes()] = image
        cameras = list({camera for camera, _ in rng.choices(list(tracklets), k=2)})
        since, until = (start + timedelta(seconds=seconds) for seconds in sorted(rng.sample(range(500), 2)))
        expected = {
            key: compute_mean_similarity(crops.values())
            for key, crops in tracklets.items()
            if key[0] in cameras and max(crops)[0] >= since and min(crops)[0] <= until
        }
        result = gallery.search(QUERY, "infrared", 3, color_order="rgb", camera=cameras, since=since, until=until)
        best = sorted(expected, key=expected.get, reverse=True)[:3]
        assert [(match.camera, match.tracklet_id) for match in result.matches] == best
        assert [match.similarity for match in result.matches] == pytest.approx(
            [expected[key] for key in best], abs=1e-6
        )
        assert result.gallery_size == len(expected)


def test_tracklet_query_uses_stored_features_and_omits_itself(gallery, root, tmp_path, pytestconfig):
    queries = add_tracklet(root, "query", modality="infrared")
    crops = {"day": add_tracklet(root, "day"), "night": add_tracklet(root, "night", modality="infrared")}
    gallery.add(root)
    assert [match.tracklet_id for match in gallery.search(tracklet_id="query").matches] == ["day"]
    script = "import sys; from agfreid.cli.main import main; main(sys.argv[1:]); assert 'torch' not in sys.modules"
    arguments = ["search", gallery.path, "--tracklet", "query", "--among", "all", "--out", tmp_path / "result.json"]
    subprocess.run([sys.executable, "-c", script, *arguments], cwd=pytestconfig.rootpath, check=True)
    matches = json.loads((tmp_path / "result.json").read_text())["matches"]
    expected = {name: compute_mean_similarity(paths, queries) for name, paths in crops.items()}
    assert {match["tracklet_id"]: match["similarity"] for match in matches} == pytest.approx(expected, abs=1e-6)


def test_arrays_are_added_once_and_long_tracklet_lists_first_last_and_best(gallery):
    images = np.random.default_rng(0).integers(0, 256, (40, 2, 2, 3), np.uint8)
    images[13] = QUERY
    times = [datetime.fromisoformat(START_TIME) + timedelta(seconds=(index * 7) % 40) for index in range(40)]
    for _ in range(2):
        options = {
            "camera": "gate",
            "tracklet_id": np.int64(7),
            "timestamp": times,
            "box": np.arange(160).reshape(-1, 4),
        }
        gallery.add(images[..., ::-1], "visible", color_order="bgr", **options)
    gallery.add(Image.fromarray(images[0]).convert("L"), box=(1, 2, 3, 4))
    assert (gallery.count("visible"), gallery.count("infrared")) == (40, 1)
    (match,) = search_all(gallery, among="visible").matches
    assert match.similarity == pytest.approx(compute_mean_similarity(images), abs=1e-6)
    assert (match.path, match.tracklet_id, match.box, match.image_count) == (None, "7", (52, 53, 54, 55), 40)
    assert (match.timestamp, match.end_timestamp) == (min(times), max(times))
    assert len(match.crops) <= 10
    (single,) = gallery.search(tracklet_id=7).matches
    assert gallery.remove(tracklet_id=single.tracklet_id) == 1


def test_invalid_arguments_are_rejected_and_store_nothing(gallery, tmp_path):
    gallery.add(QUERY, "visible", color_order="rgb", camera="gate", tracklet_id=1, timestamp=START_TIME)
    for options, message in [
        ({"color_order": None}, "color_order"),
        ({"camera": ["a", "b"]}, "camera has 2 values for 1 images"),
        ({"camera": ""}, "camera must be"),
        ({"camera": os.fsdecode(b"caf\xe9")}, "camera must be"),
        ({"timestamp": 1768122000.0}, "timestamp must be"),
        ({"timestamp": "01/02/2026"}, "timestamp must be an ISO 8601"),
        ({"box": (1, 2, 3, np.nan)}, "four finite numbers"),
        ({"camera": "gate", "tracklet_id": 1, "timestamp": "2026-01-12T17:00+08:00"}, "tracker restarted"),
    ]:
        with pytest.raises(UserError, match=message):
            gallery.add(QUERY, "visible", **{"color_order": "rgb"} | options)
    with pytest.raises(UserError, match="all paths, or all arrays"):
        gallery.add([QUERY, tmp_path], color_order="rgb")
    with pytest.raises(UserError, match=r"images\[0\] is in landscape"):
        gallery.add(np.zeros((360, 640), np.uint8))
    assert (gallery.count("visible"), gallery.count("infrared")) == (1, 0)
    for options, message in [
        ({"camera": "gates"}, "no entry from camera 'gates'. Its cameras are:\n  gate"),
        ({"camera": []}, "empty list"),
        ({"since": "yesterday"}, "--since must be an ISO 8601"),
        ({"until": "9" * 20 + "d"}, "--until must be an ISO 8601"),
        ({"since": "2026-02-01", "until": "2026-01-01"}, "must not be after"),
        ({"tracklet_id": 1}, "got both"),
    ]:
        with pytest.raises(UserError, match=message):
            search_all(gallery, **options)
    with pytest.raises(UserError, match="no tracklet '2'"):
        gallery.search(tracklet_id=2)


def test_page_shows_strip_with_camera_and_time(gallery, root, tmp_path):
    add_tracklet(root, "query", modality="infrared", crop_count=2)
    paths = add_tracklet(root, "a", HOSTILE_NAME, crop_count=8)
    add_tracklet(root, "untimed", start=None)
    gallery.add(root)
    gallery.add(QUERY, "visible", color_order="rgb", tracklet_id="memory")
    paths[0].unlink()
    gallery.search(tracklet_id="query", among="all").save(tmp_path / "result.html")
    with open_page(tmp_path / "result.html") as page:
        assert page.locator("#query img").count() == 2
        strips = {strip.locator("code").inner_text(): strip for strip in page.locator("#matches .tracklet").all()}
        assert {name: strip.locator("img").count() for name, strip in strips.items()} == {
            "a": 7,
            "untimed": 3,
            "memory": 1,
        }
        assert all(text in strips["a"].inner_text() for text in (HOSTILE_NAME, "2026-01-11 17:00:00+08:00", "17:07:00"))
        assert all(text in strips["untimed"].inner_text() for text in ("Time unknown", "gate.mp4 at 0:00:00"))
        assert "not an identification" in page.inner_text("header")
