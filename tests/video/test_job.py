"""Several videos, reruns and interruptions."""

import shutil

import pytest
from filelock import FileLock

from agfreid.utils.errors import UserError
from agfreid.video import output
from tests.video.clips import detect_rectangles, draw_frame, draw_walk, read_rows, write_video


class CountingDetector:
    def __init__(self, interrupt_after=None):
        self.frame_count = 0
        self.interrupt_after = interrupt_after

    def __call__(self, frames):
        if self.frame_count == self.interrupt_after:
            raise KeyboardInterrupt
        self.frame_count += len(frames)
        return detect_rectangles(frames)


def test_bad_video_loses_no_other(tmp_path, walk_path, extract):
    walk_path.with_name("hall.mp4").write_bytes(b"no video")
    shutil.copy(walk_path, walk_path.with_name("yard.mp4"))
    with pytest.raises(UserError, match=r"1 of 3 videos failed.*\nCannot open .*hall\.mp4"):
        extract(walk_path.parent)
    assert [row.camera for row in read_rows(tmp_path / "out")] == ["gate"] * 8 + ["yard"] * 8


def test_interrupted_job_resumes_inside_a_video(tmp_path, walk_path, extract):
    write_video(walk_path.with_name("yard.mp4"), draw_walk(first_infrared_index=20))
    expected = extract(walk_path.parent, detector=CountingDetector())
    shutil.rmtree(tmp_path / "out")
    with pytest.raises(KeyboardInterrupt):
        extract(walk_path.parent, detector=CountingDetector(interrupt_after=16))
    assert read_rows(tmp_path / "out") == expected[:8]
    (journal_path,) = (tmp_path / "out").glob(".extraction/detections/*")
    journal_path.write_bytes(journal_path.read_bytes()[:-9])  # As a kill during a write leaves it.
    detector = CountingDetector()
    assert extract(walk_path.parent, detector=detector) == expected
    assert detector.frame_count == 20 - 15


@pytest.mark.parametrize("failing_call", [0, 1])
def test_interrupted_commit_is_finished_by_the_next_run(walk_path, extract, monkeypatch, failing_call):
    extract(walk_path, modality="infrared")
    write_text = output.write_text

    def fail(path, text):
        if failing_call == 0 or path.name == "videos.json":
            raise OSError(28, "No space left on device")
        write_text(path, text)

    with monkeypatch.context() as patch, pytest.raises(UserError, match="No space left"):
        patch.setattr(output, "write_text", fail)
        extract(walk_path, overwrite=True)
    assert [str(row.modality) for row in extract(walk_path)] == [("infrared", "visible")[failing_call]] * 8


def test_finished_video_is_skipped_even_after_a_move(tmp_path, walk_path, extract):
    expected = extract(walk_path, detector=CountingDetector(), camera="north")
    walk_path.parent.rename(tmp_path / "archive")
    assert extract(tmp_path / "archive", detector=CountingDetector(interrupt_after=0)) == expected


def test_changed_option_needs_overwrite(walk_path, extract):
    old_rows = extract(walk_path)
    with pytest.raises(UserError, match=r"with --max-crops 8, not 2\. Pass --overwrite"):
        extract(walk_path, max_crops=2)
    new_rows = extract(walk_path, max_crops=2, overwrite=True)
    assert len(new_rows) == 2
    assert new_rows[0].tracklet_id != old_rows[0].tracklet_id


def test_grown_file_replaces_its_crops_and_a_new_recording_adds_to_them(tmp_path, extract):
    path = tmp_path / "gate.ts"
    extract(write_video(path, draw_walk(20)))
    rows = extract(write_video(path, draw_walk(50)))
    assert len({row.tracklet_id for row in rows}) == 1
    assert rows[-1].frame_index >= 40
    assert len(extract(write_video(path, draw_walk(first_infrared_index=0)))) == 16


def test_new_recording_with_a_blank_first_frame_keeps_the_old_crops(tmp_path, extract):
    old_rows = extract(write_video(tmp_path / "gate.ts", [draw_frame(), *draw_walk(20)]))
    rows = extract(write_video(tmp_path / "gate.ts", [draw_frame(), *draw_walk(20)[::-1]]))
    assert set(old_rows) < set(rows)


def test_extra_column_survives_another_video(tmp_path, walk_path, extract):
    extract(walk_path)
    table_path = tmp_path / "out/tracklets.csv"
    header, *lines = table_path.read_text().splitlines()
    table_path.write_text("\n".join([f"My Note,{header}", *(f'"red, tall",{line}' for line in lines)]))
    shutil.copy(walk_path, walk_path.with_name("yard.mp4"))
    expected = [(("My Note", "red, tall"),)] * 8 + [(("My Note", ""),)] * 8
    assert [row.extra_cells for row in extract(walk_path.parent)] == expected


def test_edits_and_deletions_survive_another_video(tmp_path, walk_path, extract):
    rows = extract(walk_path)
    table_path = tmp_path / "out/tracklets.csv"
    table_path.write_text(table_path.read_text().replace(",gate,", ",north,"))
    (tmp_path / "out" / rows[0].path).unlink()
    shutil.copy(walk_path, walk_path.with_name("yard.mp4"))
    assert [row.camera for row in extract(walk_path.parent)] == ["north"] * 7 + ["yard"] * 8


def test_error_in_a_detector_function_keeps_its_cause(tmp_path, walk_path, extract):
    with pytest.raises(RuntimeError, match="detector failed") as error_info:
        extract(walk_path, detector=lambda frames: (tmp_path / "weights.bin").read_bytes())
    assert isinstance(error_info.value.__cause__, FileNotFoundError)


def test_second_writer_is_refused(tmp_path, walk_path, extract):
    extract(walk_path)
    with FileLock(tmp_path / "out/.extraction/lock"), pytest.raises(UserError, match="Another extract-tracklets"):
        extract(walk_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.mp4 videos/gate.mp4", "last argument must be the output directory"),
        ("a.mp4 videos", "last argument must be the output directory"),
        ("a.mp4 b.mp4 out --start-time 2026-01-11T10:00", "--start-time describes one video; got 2"),
        ("a.mp4 b.mp4 out --tracks a.txt", "is not a directory"),
        ("a.mp4 out --start-time 11/01/2026", "--start-time must be in ISO 8601"),
        ("a.mp4 out --timezone Berlin", "--timezone must be"),
        ("a.mp4 out --sample-rate nan", "--sample-rate must be a positive number"),
        ("a.mp4 out --min-score 50", "--min-score must be between 0 and 1"),
    ],
)
def test_invalid_arguments(tmp_path, walk_path, run_cli_expecting_error, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert message in run_cli_expecting_error("extract-tracklets", *arguments.split())
    assert [path.name for path in tmp_path.rglob("*")] == ["videos", "gate.mp4"]
