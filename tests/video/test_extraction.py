"""What is extracted from one video, in the forms that cameras and recorders write."""

from datetime import datetime, timedelta

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from agfreid.datasets.images import read_image
from agfreid.datasets.modality_detection import detect_modality
from agfreid.structures.modality import Modality
from agfreid.utils.errors import UserError
from tests.video.clips import detect_rectangles, draw_frame, draw_walk, get_box, write_audio, write_video


def assert_rows_follow_walk(rows):
    assert rows
    for row in rows:
        assert row.box == pytest.approx(get_box(row.frame_index), abs=1)


def test_crops_have_the_pixels_box_and_time_of_their_frame(tmp_path, extract):
    frames = draw_walk()
    rows = extract(write_video(tmp_path / "gate_20260111_171600.mp4", frames), timezone="Europe/Berlin")
    assert len(rows) == 8
    assert len({row.tracklet_id for row in rows}) == 1
    assert_rows_follow_walk(rows)
    for row in rows:
        assert (row.camera, row.modality) == ("gate", Modality.VISIBLE)
        assert row.video_time == pytest.approx(row.frame_index / 25)
        assert row.timestamp == datetime.fromisoformat("2026-01-11T16:16Z") + timedelta(seconds=row.video_time)
        x1, y1, x2, y2 = map(int, row.box)
        expected = frames[row.frame_index][y1:y2, x1:x2].astype(int)
        assert np.abs(read_image(tmp_path / "out" / row.path) - expected).mean() < 6


def test_two_people_are_two_tracklets(tmp_path, extract):
    frames = [draw_frame([get_box(index, speed=1), (130 - index, 30, 150 - index, 90)]) for index in range(45)]
    rows = extract(write_video(tmp_path / "yard.mp4", frames))
    assert len({row.tracklet_id for row in rows}) == len({(row.tracklet_id, row.box[1]) for row in rows}) == 2


def test_overlapping_boxes_end_both_tracklets(tmp_path, extract):
    """Two people meet and turn back, which a motion model takes for passing each other."""
    lefts = [70 - abs(60 - 2 * index) for index in range(61)]
    frames = [draw_frame([(left, 20, left + 20, 76), (140 - left, 22, 160 - left, 78)]) for left in lefts]
    rows = extract(write_video(tmp_path / "yard.mp4", frames), sample_rate=25)
    assert len({row.tracklet_id for row in rows}) == len({(row.tracklet_id, row.frame_index > 30) for row in rows})
    assert len({(row.box[1], row.frame_index > 30) for row in rows if abs(row.frame_index - 30) > 10}) == 4


@pytest.mark.parametrize(("gap_length", "expected_count"), [(3, 1), (8, 2)])
def test_long_run_of_low_scores_ends_a_tracklet(tmp_path, extract, gap_length, expected_count):
    scores = iter([0.9] * 5 + [0.3] * gap_length + [0.9] * 20)
    path = write_video(tmp_path / "gate.mp4", [draw_frame([get_box(index, speed=1)]) for index in range(100)])
    rows = extract(path, detector=lambda frames: [detect_rectangles(frames)[0] * (1, 1, 1, 1, next(scores) / 0.9)])
    assert len({row.tracklet_id for row in rows}) == expected_count
    assert not any(5 <= row.frame_index // 5 < 5 + gap_length for row in rows)


@pytest.mark.parametrize("switch_index", [22, 25, 29])
def test_tracklet_is_split_where_the_camera_switches(tmp_path, extract, capsys, switch_index):
    rows = extract(write_video(tmp_path / "dusk.mp4", draw_walk(first_infrared_index=switch_index)))
    assert [row.modality for row in rows] == [Modality(row.frame_index >= switch_index) for row in rows]
    assert len({row.tracklet_id for row in rows}) == len({(row.tracklet_id, row.modality) for row in rows}) == 2
    assert f"visible from frame 0, infrared from frame {switch_index}." in capsys.readouterr().out


@pytest.mark.parametrize(("modality", "expected"), [("auto", Modality.VISIBLE), ("infrared", Modality.INFRARED)])
def test_person_in_color_in_a_gray_scene_is_visible(tmp_path, extract, modality, expected):
    frames = [np.where(frame[..., 1:2] > 125, frame, 80) for frame in draw_walk(20)]
    assert detect_modality(frames[0], max_chroma_noise=3) is Modality.INFRARED
    rows = extract(write_video(tmp_path / "asphalt.mp4", frames), modality=modality)
    assert {(row.modality, row.path.split("/")[1]) for row in rows} == {(expected, str(expected))}


@pytest.mark.parametrize("modality", list(Modality))
def test_stated_modality_wins(tmp_path, extract, modality):
    rows = extract(write_video(tmp_path / "dusk.mp4", draw_walk(first_infrared_index=22)), modality=modality)
    assert len({row.tracklet_id for row in rows}) == 1
    assert {row.path.split("/")[1] for row in rows} == {str(modality)}


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_variable_frame_rate_is_sampled_and_timed_by_timestamps(tmp_path, extract, capsys, suffix):
    times = np.cumsum([0] + [0.02] * 30 + [0.2] * 19)
    rows = extract(write_video(tmp_path / f"gate.{suffix}", draw_walk(), times + 7), max_crops=100)
    assert [row.video_time for row in rows] == pytest.approx([times[row.frame_index] for row in rows], abs=2e-3)
    assert np.diff([row.video_time for row in rows]) == pytest.approx([0.2] * 21, abs=2e-3)
    assert "truncated" not in capsys.readouterr().out


def test_repeated_timestamps_do_not_shift_later_frames(tmp_path, extract):
    path = write_video(tmp_path / "even.mkv", draw_walk())
    with av.open(str(path)) as source, av.open(str(tmp_path / "gate.mkv"), "w") as destination:
        stream = destination.add_stream_from_template(source.streams.video[0])
        for packet in filter(lambda packet: packet.size, source.demux()):
            packet.pts = packet.dts = packet.pts // 80 * 80  # Milliseconds: frames arrive in pairs.
            packet.stream = stream
            destination.mux(packet)
    rows = extract(tmp_path / "gate.mkv")
    assert [row.video_time for row in rows] == pytest.approx([row.frame_index // 2 * 0.08 for row in rows], abs=1e-3)


def test_timestamps_continue_across_concatenated_recordings(tmp_path, extract):
    frames = draw_walk()
    parts = [write_video(tmp_path / "part.ts", half).read_bytes() for half in (frames[:25], frames[25:])]
    (tmp_path / "gate.ts").write_bytes(b"".join(parts))
    rows = extract(tmp_path / "gate.ts")
    assert_rows_follow_walk(rows)
    assert [row.video_time for row in rows] == pytest.approx([row.frame_index / 25 for row in rows])


@pytest.mark.parametrize(("name", "codec"), [("a.h264", "libx264"), ("a.avi", "mpeg4"), ("a.flv", "libx264")])
def test_other_containers(tmp_path, extract, capsys, name, codec):
    rows = extract(write_video(tmp_path / name, draw_walk(), codec=codec), frame_rate=10 if "264" in name else None)
    assert_rows_follow_walk(rows)
    assert rows[-1].video_time == pytest.approx(rows[-1].frame_index / (10 if "264" in name else 25))
    assert "truncated" not in capsys.readouterr().out


@pytest.mark.parametrize(("degrees", "is_mirrored"), [(90, False), (180, False), (-90, False), (0, True), (90, True)])
def test_rotation_metadata_is_applied(tmp_path, extract, degrees, is_mirrored):
    stored_frames = [np.rot90(frame[:, ::-1] if is_mirrored else frame, -degrees // 90) for frame in draw_walk()]
    path = write_video(
        tmp_path / "phone.mp4",
        stored_frames,
        configure=lambda _, stream: stream.set_display_rotation(degrees, hflip=is_mirrored),
    )
    rows = extract(path)
    assert_rows_follow_walk(rows)
    crop = read_image(tmp_path / "out" / rows[0].path)
    assert crop[:20].mean() > crop[-20:].mean() + 30


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_longer_audio_track_is_ignored(tmp_path, extract, capsys, suffix):
    assert_rows_follow_walk(extract(write_video(tmp_path / f"gate.{suffix}", draw_walk(), audio_seconds=5)))
    assert "truncated" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "creation_time", "options", "expected"),
    [
        ("a.mp4", "2026-03-01T10:00:00Z", {}, "2026-03-01T10:00:00Z"),
        ("a_20260111T171600Z.mp4", "2026-03-01T10:00:00Z", {}, "2026-01-11T17:16:00Z"),
        ("a_20260111T171600Z.mp4", "", {"start_time": "2026-07-01 12:00", "timezone": "-05:00"}, "2026-07-01T17:00Z"),
        ("a.mp4", "1970-01-01T00:00:09Z", {}, None),
        ("a.mp4", "", {}, None),
    ],
)
def test_start_time_precedence(tmp_path, extract, capsys, name, creation_time, options, expected):
    metadata = {"creation_time": creation_time} if creation_time else {}
    path = write_video(tmp_path / name, draw_walk(), configure=lambda container, _: container.metadata.update(metadata))
    row = extract(path, **options)[0]
    assert row.timestamp == (expected and datetime.fromisoformat(expected) + timedelta(seconds=row.video_time))
    assert ("start time is unknown" in capsys.readouterr().out) == (expected is None)


@pytest.mark.parametrize(("suffix", "options"), [("mp4", {"movflags": "faststart"}), ("mkv", {})])
def test_truncated_file_keeps_its_readable_part(tmp_path, extract, capsys, suffix, options):
    path = write_video(tmp_path / f"gate.{suffix}", draw_walk(60), **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    assert_rows_follow_walk(extract(path))
    assert "The file is truncated: it ends at 1." in capsys.readouterr().out


def test_unusable_files_name_the_cause(tmp_path, walk_path, extract):
    (tmp_path / "unfinished.mp4").write_bytes(walk_path.read_bytes()[:2000])
    Image.new("RGB", (8, 8)).save(tmp_path / "still.jpg")
    (tmp_path / "empty").mkdir()
    with av.open(str(tmp_path / "audio.mp4"), "w") as container:
        write_audio(container, 1)
    for name, message in {
        "unfinished.mp4": "is truncated",
        "still.jpg": "is one image",
        "empty": "no videos and no images",
        "audio.mp4": "has no video stream",
        "missing.mp4": "No such file",
    }.items():
        with pytest.raises(UserError, match=f"{name}.*{message}"):
            extract(tmp_path / name)


def test_empty_result_names_the_cause(tmp_path, walk_path, extract, capsys):
    assert extract(write_video(tmp_path / "empty.mp4", [draw_frame()] * 20)) == []
    assert "No person was found" in capsys.readouterr().out
    assert extract(walk_path, min_height=60) == []
    assert "under --min-height, 60 pixels" in capsys.readouterr().out


def test_detector_skips_an_unchanged_scene_until_someone_enters(tmp_path, extract):
    batch_sizes = []

    def detect(frames):
        batch_sizes.append(len(frames))
        return detect_rectangles(frames)

    rows = extract(write_video(tmp_path / "a.mp4", [draw_frame()] * 75 + draw_walk()), detector=detect, batch_size=5)
    assert batch_sizes == [1, 1, 5, 5]  # At 0 s, at 2 s, and every sample from 3 s.
    assert [row.box for row in rows] == [pytest.approx(get_box(row.frame_index - 75), abs=1) for row in rows]


@pytest.mark.parametrize(
    ("format_name", "options", "frame_rate"),
    [
        (lambda index: f"{index}.png", {"frame_rate": 25}, 25),
        (lambda index: f"20260111_1716{index // 10:02}.{index % 10}00.png", {}, 10),
        (lambda index: f"{index}.png", {}, None),
    ],
)
def test_directory_of_frames(tmp_path, extract, capsys, format_name, options, frame_rate):
    (tmp_path / "gate").mkdir()
    for index, frame in enumerate(draw_walk(30)):
        Image.fromarray(frame).save(tmp_path / "gate" / format_name(index))
    (tmp_path / "gate" / format_name(10)).write_bytes(b"damaged")
    rows = extract(tmp_path / "gate", **options)
    assert_rows_follow_walk(rows)
    assert {row.camera for row in rows} == {"gate"}
    assert [row.video_time for row in rows] == [frame_rate and row.frame_index / frame_rate for row in rows]
    assert "Unreadable frames were skipped: 1." in capsys.readouterr().out


@pytest.mark.parametrize("encoder_options", [None, {"preset": "veryfast", "crf": "32", "sc_threshold": "0"}])
def test_joined_real_clips_switch_at_the_join(shared, tmp_path, extract, capsys, encoder_options):
    """Without a key frame at the join, the encoder leaves some color in the infrared half. A timestamp adds more."""
    frames = []
    for modality, count in (("visible", 13), ("infrared", 10)):
        with av.open(str(shared / f"data/m3svd_video/0111_1716_{modality}.mp4")) as container:
            decoded = zip(range(count), container.decode(video=0), strict=False)
            frames += [frame.to_ndarray(format="rgb24") for _, frame in decoded]
    for frame in frames:
        cv2.putText(frame, "2026-01-11 17:16:00", (10, 40), cv2.FONT_HERSHEY_SIMPLEX, 1, (255, 255, 0), 2)
    path = write_video(tmp_path / "dusk.mp4", frames, encoder_options=encoder_options)
    extract(path, detector=lambda frames: [np.empty((0, 5))] * len(frames))
    assert "visible from frame 0, infrared from frame 13." in capsys.readouterr().out
