import shutil

import pytest

from agfreid.utils.errors import UserError
from agfreid.video.mot_file import TrackFile
from tests.video.clips import get_box, read_rows

VARIANTS = {
    "standard": "1,7,10.5,20,30,60,0.9,-1,-1,-1\n3,8,40,21,31,61,0.8,-1,-1,-1\n",
    "six columns, unsorted": "3,8,40,21,31,61\n1,7,10.5,20,30,60",
    "spaces": "1 7 10.5  20 30 60 -1 -1 -1 -1 \n3 8 40 21 31 61 -1 -1 -1 -1 \n",
    "comma and space": "1, 7, 10.5, 20, 30, 60, 90\n3, 8, 40, 21, 31, 61, 80\n",
    "savetxt": "# frame,id,x,y,w,h\n1.0e+00,7.0e+00,1.05e+01,20,30,60\n3.0,8.0,40,21,31,61\n",
    "from frame 0": "0,7,10.5,20,30,60,1,0,-1\n2,8,40,21,31,61,1,0,5\n",
    "excel": "\ufeffTracks;;;;;\r\n\r\nBild;Nr;X;Y;B;H\r\n1;7;10,5;20;30;60\r\n;;;;;\r\n3;8;40;21;31;61\r\n",
    "tabs": "1\t7\t10,5\t20\t30\t60\n3\t8\t40\t21\t31\t61\n",
    "quoted": '"1","7","10,5","20","30","60"\n3,8,"40",21,31,61\n',
    "one spreadsheet column": '"1,7,10.5,20,30,60"\n"3,8,40,21,31,61"\n',
    "pandas, corners": ",track_id,frame,x1,y1,x2,y2,label\n0,7,1,10.5,20,40.5,80,a\n1,8,3,40,21,71,82,b\n",
    "official names, reordered": "x,y,z,frame,id,bb_left,bb_top,bb_width,bb_height,conf\n4,5,0,1,7,10.5,20,30,60,1\n"
    "6,7,0,3,8,40,21,31,61,1\n",
    "world coordinates": "1,7,10.5,20,30,60,1,4,5,0\n3,8,40,21,31,61,1,6,7,0\n",
    "ground truth": "1,7,10.5,20,30,60,1,1,0.5\n1,9,0,0,90,90,1,3,1\n2,5,0,0,9,9,0,1,1\n3,8,40,21,31,61,1,1,1\n",
    "repeated row": "1,7,10.5,20,30,60\n1,7,10.5,20,30,60\n3,8,40,21,31,61\n",
}


def read_boxes(tmp_path, text, **options):
    (tmp_path / "tracks.txt").write_bytes(text.encode())
    track_file = TrackFile(tmp_path / "tracks.txt", **options)
    frames = [track_file.get_boxes(index) for index in range(track_file.frame_count)]
    assert all(0 < score <= 1 for frame in frames for score in frame.scores)
    return [list(zip(frame.track_ids.tolist(), frame.boxes.tolist(), strict=True)) for frame in frames]


@pytest.mark.parametrize("name", VARIANTS)
def test_variants_are_read_alike(tmp_path, name):
    assert read_boxes(tmp_path, VARIANTS[name]) == [[(7, [10.5, 20, 40.5, 80])], [], [(8, [40, 21, 71, 82])]]


def test_several_classes_need_the_person_class(tmp_path):
    text = "1,7,10,20,30,60,0.9,0,-1\n1,8,40,20,30,60,0.9,2,-1\n"
    with pytest.raises(UserError, match=r"classes \[0, 2\].*--person-class"):
        read_boxes(tmp_path, text)
    assert read_boxes(tmp_path, text, person_class=0) == [[(7, [10, 20, 40, 80])]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,-1,10,20,30,60,0.9\n", "holds detections"),
        ("1,7,10,20,30,60\n2,7,10,20\n", "line 2"),
        ("1,7,10,20,30,60\n2,7,ten,20,30,60\n", "line 2.*ten"),
        ("0 0.5 0.5 0.1 0.3 7\n", "line 1.*integers"),
        ('{"tracks": []}\n', "line 1: expected numbers"),
        ("1,7,10,20,30,60\n1,7,50,20,30,60\n", "two boxes for id 7"),
    ],
)
def test_invalid_file_is_named(tmp_path, text, message):
    with pytest.raises(UserError, match=rf"tracks\.txt.*{message}"):
        read_boxes(tmp_path, text)


def test_tracks_need_no_detector_and_may_skip_frames(tmp_path, walk_path, run_cli):
    """Track 1 is on none of the regularly sampled frames, and track 2 is on one frame."""
    lines = [f"{index + 1},1,{get_box(index)[0]},20,20,56" for index in range(2, 50, 10)]
    (tmp_path / "gate.txt").write_text("\n".join([*lines, "4,2,120,20,20,56", "70,3,0,0,20,56"]))
    (tmp_path / "yard.csv").touch()
    shutil.copy(walk_path, walk_path.with_name("yard.mp4"))
    summary = run_cli("extract-tracklets", walk_path.parent, tmp_path / "out", "--tracks", tmp_path)
    assert "The tracks run to frame 70, but the video has 50 frames" in summary
    assert "yard.mp4: 0 tracklets" in summary
    assert "out holds 2 tracklets" in summary
    expected = {index: get_box(index) for index in range(2, 50, 10)} | {3: (120, 20, 140, 76)}
    assert {row.frame_index: row.box for row in read_rows(tmp_path / "out")} == expected
