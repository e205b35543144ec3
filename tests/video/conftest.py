import pytest

import agfreid
from tests.video.clips import detect_rectangles, draw_walk, read_rows, write_video


@pytest.fixture
def walk_path(tmp_path):
    return write_video(tmp_path / "videos" / "gate.mp4", draw_walk())


@pytest.fixture
def extract(tmp_path):
    """Extract videos into `tmp_path / "out"`, with the rectangle detector by default, and return the table's rows."""

    def run(videos, **options):
        if "tracks" not in options:
            options.setdefault("detector", detect_rectangles)
        agfreid.extract_tracklets(videos, tmp_path / "out", **options)
        return read_rows(tmp_path / "out")

    return run
