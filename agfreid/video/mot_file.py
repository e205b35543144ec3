"""Tracks in the MOTChallenge text format: frame, id, left, top, width, height, and optionally score and class."""

import hashlib
import math
import re
from array import array
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from agfreid.utils.errors import UserError
from agfreid.video.sources import VideoSource
from agfreid.video.tracking import UNTRACKED, TrackedBoxes

FIELDS = FRAME, TRACK_ID, LEFT, TOP, WIDTH, HEIGHT, SCORE, CLASS, VISIBILITY, WORLD_Z = range(10)
MAX_FILE_BYTES = 2_000_000_000
MAX_HEADER_LINES = 10
GROUND_TRUTH_PEOPLE = (1, 2, 7)  # MOT17: pedestrian, person on a vehicle, static person.
FORMAT_HINT = "Each line must be frame,id,left,top,width,height, optionally followed by score and class."
# Matched against a column's name in lowercase, without separators.
COLUMN_PATTERNS = {
    FRAME: r"frame(id|idx|index|no|num|number)?",
    TRACK_ID: r"((track|tracker|tracking|object|obj|target|person)?id|track|identity)",
    LEFT: r"(bb|bbox|box)?(left|x|x1|xmin|l)",
    TOP: r"(bb|bbox|box)?(top|y|y1|ymin|t)",
    WIDTH: r"(bb|bbox|box)?(width|w|(?P<corner>right|x2|xmax))",
    HEIGHT: r"(bb|bbox|box)?(height|h|(?P<corner>bottom|y2|ymax))",
    SCORE: r"(conf|confidence|score)",
    CLASS: r"(class|cls|category)(id)?",
    VISIBILITY: r"(visibility|vis)(ratio)?",
}


class TrackFile:
    """The boxes of a MOTChallenge file, by 0-based frame index. Its frames count from 1, unless it has a frame 0."""

    def __init__(self, path: Path, person_class: int | None = None) -> None:
        """Read `path`. If it has several classes, `person_class` is required and selects one."""
        rows = _select_people(path, _read_rows(path), person_class)
        rows = rows[np.lexsort((rows[:, TRACK_ID], rows[:, FRAME]))]
        self._rows = rows = _drop_repeated_rows(path, rows)
        self._frame_indices = rows[:, FRAME].astype(np.int64)
        self._last_sample_times: dict[float, float] = {}
        self.digest = hashlib.sha256(rows).hexdigest()
        self.frame_count = int(self._frame_indices[-1]) + 1 if len(rows) else 0

    def get_boxes(self, frame_index: int) -> TrackedBoxes:
        rows = self._get_rows(frame_index)
        corners = rows[:, [LEFT, TOP]]
        boxes = np.hstack([corners, corners + rows[:, [WIDTH, HEIGHT]]])
        return TrackedBoxes(rows[:, TRACK_ID].astype(np.int64), boxes, rows[:, SCORE])

    def select_frame(self, frame_index: int, time: float, is_due: bool, interval: float) -> bool:
        """Return whether to sample a frame: if it `is_due`, or has a track with no sample for `interval` seconds.

        Regular samples alone would miss short tracks, and every box of a tracker that ran on alternate frames.
        """
        track_ids = self._get_rows(frame_index)[:, TRACK_ID].tolist()
        if is_due or any(time - self._last_sample_times.get(key, -math.inf) > interval for key in track_ids):
            self._last_sample_times.update(dict.fromkeys(track_ids, time))
            return True
        return False

    def _get_rows(self, frame_index: int) -> np.ndarray:
        start, end = self._frame_indices.searchsorted((frame_index, frame_index + 1))
        return self._rows[start:end]


def find_track_file(path: Path, source: VideoSource, sources: list[VideoSource]) -> Path:
    """Return `path`, or if it is a directory, its file that is named like `source`, one of the job's `sources`."""
    if not path.is_dir():
        return path
    if sum(other.name == source.name for other in sources) > 1:
        raise UserError(
            f"Several videos are named {source.name}, so --tracks {path} is ambiguous. Run each separately."
        )
    for suffix in (".txt", ".csv", ".tsv"):
        if (file_path := path / f"{source.name}{suffix}").exists():
            return file_path
    raise UserError(f"{path} has no tracks for {source.path}. Save them there as {source.name}.txt.")


def _read_rows(path: Path) -> np.ndarray:
    """Return an array (rows, len(FIELDS)), with NaN for the optional values that are absent."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UserError(f"{path} is over the limit of {MAX_FILE_BYTES:,} bytes. Split it and its video.")
        with path.open(encoding="utf-8-sig") as file:
            return _parse_lines(path, file)
    except OSError as error:
        raise UserError(f"Cannot read the tracks {path}: {error.strerror}. Check --tracks.") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as CSV UTF-8. {FORMAT_HINT}") from error


def _split_lines(lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
    """Yield the 1-based number and the cells of each non-empty line, with decimal commas replaced."""
    for line_number, line in enumerate(lines, 1):
        line = line.strip()
        if line.count(";") >= HEIGHT or line.count("\t") >= HEIGHT:
            cells = re.split(r",?[;\t]", line)
        elif '","' in line or ',"' in line:
            cells = re.findall(r'(?:^|,)\s*("[^"]*"|[^,]*)', line)
        else:
            cells = line.strip('"').split("," if line.count(",") >= HEIGHT and ", " not in line else None)
        cells = [cell.strip('", ').replace(",", ".") for cell in cells]
        if any(cells):
            yield line_number, cells


def _parse_lines(path: Path, lines: Iterable[str]) -> np.ndarray:
    values = array("d")
    column_indices = list(FIELDS)
    corner_fields: list[int] = []
    skipped_lines: list[int] = []
    for line_number, cells in _split_lines(lines):
        try:
            row = [float(cells[index] or "nan") if index < len(cells) else math.nan for index in column_indices]
            if not math.isfinite(sum(row[:SCORE])):
                raise ValueError("a required value is missing")
            if not (0 <= row[FRAME] < 2**31 and abs(row[TRACK_ID]) < 2**53) or row[FRAME] % 1 or row[TRACK_ID] % 1:
                raise ValueError("frame and id must be integers, and frame must not be negative")
            values.extend(row)
        except ValueError as error:
            if header := _parse_header(cells):
                column_indices, corner_fields = header
                skipped_lines.clear()
            elif not values and len(skipped_lines) < MAX_HEADER_LINES and not re.match(r"-?[\d.]+$", cells[0]):
                skipped_lines.append(line_number)  # A title, or a header with other names.
            elif not cells[0].startswith("#"):
                line = ",".join(cells)[:80]
                raise UserError(f"{path}, line {line_number}: {error}; got {line!r}. {FORMAT_HINT}") from error
    if skipped_lines and not values:
        raise UserError(f"{path}, line {skipped_lines[0]}: expected numbers. {FORMAT_HINT}")
    rows = np.frombuffer(values).reshape(-1, len(FIELDS))
    for field in corner_fields:
        rows[:, field] -= rows[:, field - WIDTH + LEFT]
    return rows


def _parse_header(cells: list[str]) -> tuple[list[int], list[int]] | None:
    """Return each field's column index, and which of WIDTH and HEIGHT hold a corner. None if `cells` is no header."""
    names = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
    absent_index = 2**31
    column_indices = [absent_index] * len(FIELDS)
    corner_fields = []
    for field, pattern in COLUMN_PATTERNS.items():
        # The longest name wins, since the format's world coordinates are also named x and y.
        for index, name in sorted(enumerate(names), key=lambda item: -len(item[1])):
            if column_indices[field] == absent_index and (match := re.fullmatch(pattern, name)):
                column_indices[field] = index
                corner_fields += [field] if match.groupdict().get("corner") else []
    return None if absent_index in column_indices[:SCORE] else (column_indices, corner_fields)


def _select_people(path: Path, rows: np.ndarray, person_class: int | None) -> np.ndarray:
    """Drop the rows of other classes. Make frames 0-based, and scores fractions."""
    if not len(rows):
        return rows
    if (rows[:, TRACK_ID] < 0).all():
        raise UserError(f"Every id in {path} is negative, so it holds detections. Pass a tracker's output as --tracks.")
    rows[:, FRAME] -= min(1, rows[:, FRAME].min())
    rows[rows[:, TRACK_ID] < 0, TRACK_ID] = UNTRACKED
    scores, classes, visibility = rows[:, SCORE], rows[:, CLASS], rows[:, VISIBILITY]
    is_person = np.ones(len(rows), bool)
    # In the ten-column format, the eighth is a world coordinate.
    has_classes = ((classes >= 0) & (classes % 1 == 0)).all() and not (rows[:, WORLD_Z] >= 0).any()
    class_ids = np.unique(classes).astype(int).tolist() if has_classes else []
    has_visibility = ((visibility >= 0) & (visibility <= 1)).all()
    if person_class is not None:
        if not class_ids:
            raise UserError(f"{path} has no class column, but --person-class is {person_class}. Omit the option.")
        is_person = classes == person_class
    elif class_ids and class_ids[0] >= 1 and has_visibility and np.isin(scores, (0, 1)).all():  # Ground truth.
        is_person = np.isin(classes, GROUND_TRUTH_PEOPLE) & (scores == 1)
        scores[:] = visibility
    elif len(class_ids) > 1:
        raise UserError(
            f"{path} has the classes {class_ids[:10]} in its eighth column. Pass the one for people as --person-class; "
            "a COCO detector's is 0 or 1."
        )
    scores[~(scores > 0)] = 1 if not (scores > 0).any() else scores[scores > 0].min()  # Trackers write -1 for none.
    scores /= max(1, scores.max())
    return rows[is_person, : SCORE + 1]


def _drop_repeated_rows(path: Path, rows: np.ndarray) -> np.ndarray:
    is_repeated = (rows[1:, :LEFT] == rows[:-1, :LEFT]).all(1) & (rows[1:, TRACK_ID] != UNTRACKED)
    for index in np.flatnonzero(is_repeated):
        if (rows[index, :SCORE] != rows[index + 1, :SCORE]).any():
            raise UserError(
                f"{path} has two boxes for id {rows[index, TRACK_ID]:.0f} in frame index {rows[index, FRAME]:.0f}. "
                "Pass the tracks of one run on one video."
            )
    return np.delete(rows, np.flatnonzero(is_repeated), axis=0) if is_repeated.any() else rows
