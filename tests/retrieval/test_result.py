import csv
import json
import os
from dataclasses import replace

import pytest

from agfreid import Gallery, UserError
from agfreid.evaluation.verification import Threshold
from agfreid.retrieval.match import Match, build_match
from tests.retrieval.pixel_model import PixelModel, write_images
from tests.visualization.browser import HOSTILE_NAME, open_page

NAMES = [HOSTILE_NAME, "=1+1.png", "\x1b[2J\n.png", os.fsdecode(b"caf\xe9.png"), '夜, "B".png']


@pytest.fixture
def result(tmp_path, monkeypatch):
    write_images(tmp_path, NAMES)
    monkeypatch.chdir(tmp_path)
    gallery = Gallery("gallery", PixelModel())
    gallery.add(NAMES, "visible")
    return gallery.search(HOSTILE_NAME, "infrared")


def test_table_has_one_line_per_match_and_escapes_control_characters(result, tmp_path):
    lines = str(result).encode().decode().splitlines()
    assert lines[3].split(maxsplit=2) == ["1", "1.000", str(tmp_path / HOSTILE_NAME)]
    assert lines[3 + len(NAMES)] == ""
    assert "\x1b" not in str(result)
    assert "not an identification" in str(result)


def test_json_preserves_paths(result, tmp_path):
    result.save("result.json")
    saved = json.loads((tmp_path / "result.json").read_text())
    assert {match["path"] for match in saved["matches"]} == {str(tmp_path / name) for name in NAMES}
    assert [match["rank"] for match in saved["matches"]] == [1, 2, 3, 4, 5]
    assert saved["matches"][0]["similarity"] == pytest.approx(1)
    assert (saved["among"], saved["searched"], saved["threshold"]) == ("visible", 5, None)


def test_csv_escapes_formulas(result, tmp_path):
    replace(result, matches=[*result.matches, Match(6, 0, "=1+1", None)]).save("result.csv")
    with (tmp_path / "result.csv").open(encoding="utf-8", newline="") as file:
        paths = [row["path"] for row in csv.DictReader(file)]
    assert {str(tmp_path / NAMES[1]), str(tmp_path / NAMES[4]), "'=1+1"} <= set(paths)


def test_unknown_suffix_overwrites_nothing(result, tmp_path):
    before = (tmp_path / NAMES[1]).read_bytes()
    with pytest.raises(UserError, match=r"\.json, \.csv, \.html"):
        result.save(NAMES[1])
    assert (tmp_path / NAMES[1]).read_bytes() == before


def test_notes_say_when_no_match_is_above_threshold(result):
    for is_above in (True, False):
        calibrated = replace(result, threshold=Threshold(0.5, 0.8, 0.01, 20), matches=[Match(1, 0.4, "a", is_above)])
        assert ("may not be in the gallery" in " ".join(calibrated.notes)) is not is_above


def test_changed_and_missing_files_are_marked_in_every_format(gallery, tmp_path):
    paths = write_images(tmp_path / "day", 3)
    gallery.add(paths, "visible")
    write_images(tmp_path / "day", [paths[0].name], seed=1)
    os.utime(paths[0], (1, 1))
    paths[1].unlink()
    result = gallery.search(paths[2], "infrared")
    expected = dict(zip(map(str, paths), ["changed", "missing", "unchanged"], strict=True))
    assert {match.path: match.file_status for match in result.matches} == expected
    assert f"{paths[0]}  [file changed since indexing]" in str(result)
    assert f"{paths[1]}  [file missing]" in str(result)
    result.save(tmp_path / "result.json")
    result.save(tmp_path / "result.csv")
    json_rows = json.loads((tmp_path / "result.json").read_text())["matches"]
    for rows in (json_rows, csv.DictReader((tmp_path / "result.csv").read_text().splitlines())):
        assert {row["path"]: row["file_status"] for row in rows} == expected
    (changed,) = (item for item in result.candidates if item.best_entry.path == bytes(paths[0]))
    match = build_match(1, changed, 0.9, Threshold(0.5, 0.8, 0.01, 20))
    assert match.above_threshold is None


def test_page_escapes_names_and_omits_files_changed_since_search(result, tmp_path):
    (tmp_path / NAMES[1]).unlink()
    write_images(tmp_path, [NAMES[2]], shape=(4, 4, 3))
    result.save("result.html")
    with open_page(tmp_path / "result.html") as page:
        cards = page.locator("#matches figure")
        assert cards.count() == len(NAMES)
        assert HOSTILE_NAME in cards.first.inner_text()
        assert page.locator("#matches img").count() == len(NAMES) - 2
        assert "file changed since indexing" in page.inner_text("#matches")
        assert "file missing" in page.inner_text("#matches")
        assert "not an identification" in page.inner_text("header")
