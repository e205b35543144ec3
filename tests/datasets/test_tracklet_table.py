from datetime import datetime

import pytest

from agfreid.datasets.tracklet_table import CropRecord, read_tracklet_table, write_tracklet_table
from agfreid.structures.modality import Modality
from agfreid.utils.errors import UserError

TIMESTAMP = datetime.fromisoformat("2026-01-11T17:16:00.250+01:00")
RECORDS = [
    CropRecord("train/visible/a/0.jpg", "a", "gate", Modality.VISIBLE, TIMESTAMP, "a.mp4", 0, 0.25, (0, 2, 30, 80)),
    CropRecord("train/infrared/b/7.jpg", "b", "Süd", Modality.INFRARED),
]


@pytest.fixture
def table_path(tmp_path):
    write_tracklet_table(tmp_path / "tracklets.csv", RECORDS)
    return tmp_path / "tracklets.csv"


@pytest.mark.parametrize(
    "transform",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace(",", ";").replace("0.25", "0,25") + ";;;\n",
        lambda text: "Crops\n\n" + text.replace(",", "\t").replace("tracklet_id", "Tracklet ID").replace("/", "\\"),
    ],
)
def test_round_trip_through_a_spreadsheet(table_path, transform):
    table_path.write_text(transform(table_path.read_text("utf-8")), "utf-8")
    assert list(read_tracklet_table(table_path)) == RECORDS


@pytest.mark.parametrize("camera", ["=1+1", "'=1+1", "-north"])
def test_names_are_not_written_as_formulas(table_path, camera):
    write_tracklet_table(table_path, [RECORDS[0]._replace(camera=camera)])
    assert f",'{camera}," in table_path.read_text()
    assert next(read_tracklet_table(table_path)).camera == camera


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("+01:00", "", "line 2: timestamp must be"),
        (",infrared,", ",night,", "line 3: modality must be visible or infrared; got 'night'"),
        ("train/visible", "../visible", "line 2: path must be"),
        (",30,80", ",nan,80", "line 2: x2 must be"),
        (",0,2,30,", ',"1,001",2,"1,030",', "line 2: x1, y1, x2, y2 must be corners"),
        ("mp4,0,", 'mp4,"1,200",', "line 2: frame_index must be"),
        (",30,80", "", "line 2 has 10 values for 12 columns"),
        ("camera", "source", "no header"),
    ],
)
def test_invalid_value_is_named(table_path, old, new, message):
    table_path.write_text(table_path.read_text("utf-8").replace(old, new), "utf-8")
    with pytest.raises(UserError, match=message):
        list(read_tracklet_table(table_path))
