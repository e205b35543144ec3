from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from agfreid.video.file_names import parse_start_time
from agfreid.video.sources import find_sources


@pytest.mark.parametrize(
    ("path", "camera", "start_time"),
    [
        ("gate_20260111_171600.mp4", "gate", "2026-01-11T17:16:00+01:00"),
        ("ch01_20260711171600_20260711181600.dav", "ch01", "2026-07-11T17:16:00+02:00"),
        ("Front Door 2026-01-11 17.16.05.250.mkv", "Front Door", "2026-01-11T17:16:05.250+01:00"),
        ("2026-01-11T17-16-00Z_cam2.mp4", "cam2", "2026-01-11T17:16:00Z"),
        ("cam2_2026-01-11T17:16:00-05:00.mp4", "cam2", "2026-01-11T17:16:00-05:00"),
        ("cam2_20260111_171600-0100.mp4", "cam2", "2026-01-11T17:16:00+01:00"),
        ("yard/RecM01_20260111_171600_171700.mp4", "yard", "2026-01-11T17:16:00+01:00"),
        ("yard/2026-01-11/17.16.00-17.20.00[M][0@0].dav", "yard", "2026-01-11T17:16:00+01:00"),
        ("02/20260111_171600.mp4", "02", "2026-01-11T17:16:00+01:00"),
        ("02_20260111171600.mp4", "02", "2026-01-11T17:16:00+01:00"),
        ("192.168.1.64_01_20260111171600250.mp4", "192.168.1.64_01", "2026-01-11T17:16:00.250+01:00"),
        ("0042_20260111171600.mp4", "footage", "2026-01-11T17:16:00+01:00"),
        ("2026/01/11/gate_20260111_171600.mp4", "gate", "2026-01-11T17:16:00+01:00"),
        ("20260111_171600.mp4", "footage", "2026-01-11T17:16:00+01:00"),
        ("gate_2026-01-11 at 05.16.00 PM.mov", "gate", "2026-01-11T17:16:00+01:00"),
        ("gate_2026-01-11.mp4", "gate", None),
        ("gate_2026-01-11_0001.mp4", "gate", None),
        ("gate_01-02-2026_171600.mp4", "gate", None),
        ("gate_20260231_171600.mp4", "gate", None),
        ("0111_1716_visible.mp4", "0111_1716_visible", None),
    ],
)
def test_camera_and_start_time_from_the_path(tmp_path, path, camera, start_time):
    (path := tmp_path / "footage" / path).parent.mkdir(parents=True)
    path.touch()
    (source,) = find_sources([tmp_path / "footage", path], tmp_path / "out")
    assert source.camera == camera
    assert parse_start_time(path, ZoneInfo("Europe/Berlin")) == (start_time and datetime.fromisoformat(start_time))


@pytest.mark.parametrize("root", ["2026", "2026/01", "2026-01", "2026-01-11"])
def test_month_day_or_hour_directory_is_not_a_camera(tmp_path, root):
    (tmp_path / root / "11").mkdir(parents=True)
    (tmp_path / root / "11/gate.mp4").touch()
    assert find_sources([tmp_path / root], tmp_path / "out")[0].camera == "gate"


def test_directories_of_frames_are_found_outside_the_output(tmp_path):
    for name in ("MOT17-02/img1/1.jpg", "MOT17-02/seqinfo.ini", "gate/1.png", "out/train/visible/a/1.jpg"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert [source.name for source in find_sources([tmp_path], tmp_path / "out")] == ["MOT17-02", "gate"]
