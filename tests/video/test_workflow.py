"""From video files to a page of matches, in four commands."""

import json
from datetime import datetime
from pathlib import Path

from PIL import Image

from tests.tiny import make_tiny_options, to_cli_arguments
from tests.video.clips import detect_rectangles, read_rows, write_footage


def test_four_commands_find_a_person_at_both_cameras(tmp_path, run_cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("agfreid.video.hub_detector.HubDetector", lambda name, device: detect_rectangles)
    Image.fromarray(write_footage(Path("footage"))[2]).save("person.png")

    run_cli("extract-tracklets", "footage", "crops", "--timezone", "UTC")
    rows = read_rows(Path("crops"))
    assert len({row.tracklet_id for row in rows}) == 2 * 8
    options = to_cli_arguments(make_tiny_options("vit_quick_unlabeled"))
    run_cli("train", "vit_quick_unlabeled", "--data-root", "crops", "--work-dir", "run", *options)
    assert f"Embedded {len(rows)} " in run_cli("index", "run/final.pth", "crops", "site.gallery")

    def search(*arguments):
        run_cli("search", "site.gallery", "person.png", *arguments, "--out", "matches.json")
        return json.loads(Path("matches.json").read_text())["matches"]

    # The third person passes each camera 8 s into its video by day, and 24 s into it by night.
    matches = search("--among", "visible", "--top", 2)
    assert {(match["camera"], match["timestamp"][11:19]) for match in matches} == {
        ("gate", "17:16:08"),
        ("yard", "17:20:08"),
    }
    matches = search("--camera", "yard", "--since", "2026-01-11T17:20:23Z")
    assert {match["modality"] for match in matches} == {"infrared"}
    assert sorted(datetime.fromisoformat(match["timestamp"]).second for match in matches) == [24, 28]

    run_cli("search", "site.gallery", "person.png", "--among", "all", "--top", 16, "--out", "matches.html")
    page = Path("matches.html").read_text()
    assert all(row.tracklet_id in page for row in rows)
    assert "not an identification" in page
