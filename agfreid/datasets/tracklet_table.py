"""`tracklets.csv`, which records where and when each crop of a dataset was seen."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from itertools import chain, islice
from typing import NamedTuple

from agfreid.structures.modality import Modality
from agfreid.utils.errors import UserError
from agfreid.utils.files import PathLike, atomic_write
from agfreid.utils.text import escape_formula, unescape_formula

TABLE_NAME = "tracklets.csv"
REQUIRED_COLUMNS = ("path", "tracklet_id", "camera", "modality")
BOX_COLUMNS = ("x1", "y1", "x2", "y2")
COLUMNS = (*REQUIRED_COLUMNS, "timestamp", "video", "frame_index", "video_time", *BOX_COLUMNS)


class CropRecord(NamedTuple):
    """One row of the table. The fields with defaults may be empty in a table that another program wrote."""

    path: str  # POSIX, relative to the table's directory.
    tracklet_id: str  # Unique in the table. All crops of a tracklet have one camera and one modality.
    camera: str
    modality: Modality
    timestamp: datetime | None = None  # Has a UTC offset. None if the video's start time is unknown.
    video: str = ""
    frame_index: int | None = None  # From 0.
    video_time: float | None = None  # Seconds since the video's first frame.
    box: tuple[float, float, float, float] | None = None  # (x1, y1, x2, y2) in pixels of the upright frame.
    extra_cells: tuple[tuple[str, str], ...] = ()  # (column, value) for each column that the user added.


def write_tracklet_table(path: PathLike, records: Iterable[CropRecord]) -> None:
    """Write `records` to the CSV file `path`, atomically and in constant memory.

    The first record determines the extra columns.
    """
    records = iter(records)
    first_records = list(islice(records, 1))
    extra_columns = [column for record in first_records for column, _ in record.extra_cells]
    with atomic_write(path) as file:
        text = io.TextIOWrapper(file, "utf-8", errors="backslashreplace", newline="")
        writer = csv.writer(text)
        writer.writerow([*COLUMNS, *extra_columns])
        for record in chain(first_records, records):
            writer.writerow([*_format_record(record), *map(dict(record.extra_cells).get, extra_columns)])
        text.detach()


def read_tracklet_table(path: PathLike) -> Iterator[CropRecord]:
    """Yield the rows of the CSV file `path`, which may have been saved by a spreadsheet.

    Raises:
        UserError: If the file is unreadable, or a column is missing, or a value is invalid.
    """
    try:
        with open(path, encoding="utf-8-sig", newline="") as file:
            header, delimiter, header_line_number = _find_header(path, file)
            reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
            for cells in reader:
                if any(cells := [cell.strip() for cell in cells]):
                    location = f"{path}, line {header_line_number + reader.line_num}"
                    if len(cells) < len(header) or any(cells[len(header) :]):
                        raise UserError(f"{location} has {len(cells)} values for {len(header)} columns. Correct it.")
                    yield _parse_record(location, dict(zip(header, cells, strict=False)))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from error
    except (UnicodeDecodeError, csv.Error) as error:
        raise UserError(f"{path} is not a UTF-8 CSV file: {error}. Save it as CSV UTF-8.") from error


def _format_record(record: CropRecord) -> list[object]:
    return [
        *map(escape_formula, (record.path, record.tracklet_id, record.camera)),
        str(record.modality),
        record.timestamp and record.timestamp.isoformat(timespec="milliseconds"),
        escape_formula(record.video),
        record.frame_index,
        None if record.video_time is None else f"{record.video_time:.3f}",
        *([f"{value:g}" for value in record.box] if record.box else [None] * 4),
    ]


def _find_header(path: PathLike, lines: Iterable[str]) -> tuple[list[str], str, int]:
    """Consume `lines` up to the header. Return its column names, its delimiter and its 1-based line number."""
    for line_number, line in zip(range(1, 11), lines, strict=False):
        for delimiter in ",;\t":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            header = [_normalize_column_name(cell.strip()) for cell in cells]
            if set(REQUIRED_COLUMNS) <= set(header):
                return header, delimiter, line_number
    raise UserError(f"{path} has no header with the columns {', '.join(REQUIRED_COLUMNS)}. Add it as the first line.")


def _normalize_column_name(name: str) -> str:
    """Map a spelling such as "Tracklet ID" to its name in `COLUMNS`. An extra column keeps its spelling."""
    normalized_name = re.sub(r"[ -]", "_", name.lower())
    return normalized_name if normalized_name in COLUMNS else name


def _parse_record(location: str, row: dict[str, str]) -> CropRecord:
    def parse_cell[T](column: str, parse: Callable[[str], T], expected: str) -> T:
        try:
            return parse(row.get(column, ""))
        except (ValueError, KeyError) as error:
            raise UserError(f"{location}: {column} must be {expected}; got {row.get(column, '')[:80]!r}.") from error

    def parse_optional_cell[T](column: str, parse: Callable[[str], T], expected: str) -> T | None:
        return parse_cell(column, parse, expected) if row.get(column) else None

    box = None
    if any(map(row.get, BOX_COLUMNS)):
        x1, y1, x2, y2 = (parse_cell(column, _parse_number, "a number") for column in BOX_COLUMNS)
        box = (x1, y1, x2, y2)
        if min(x2 - x1, y2 - y1) < 1:
            raise UserError(f"{location}: x1, y1, x2, y2 must be corners in pixels, with no digit grouping; got {box}.")
    return CropRecord(
        path=parse_cell("path", _parse_relative_path, "a path inside the table's directory"),
        tracklet_id=parse_cell("tracklet_id", _parse_name, "a non-empty name"),
        camera=parse_cell("camera", _parse_name, "a non-empty name"),
        modality=parse_cell("modality", lambda text: Modality[text.upper()], "visible or infrared"),
        timestamp=parse_optional_cell("timestamp", _parse_timestamp, "a time such as 2026-01-11T17:16:00+01:00"),
        video=unescape_formula(row.get("video", "")),
        frame_index=parse_optional_cell("frame_index", _parse_integer, "an integer"),
        video_time=parse_optional_cell("video_time", _parse_number, "a number of seconds"),
        box=box,
        extra_cells=tuple((column, value) for column, value in row.items() if column and column not in COLUMNS),
    )


def _parse_name(text: str) -> str:
    if not text:
        raise ValueError("empty name")
    return unescape_formula(text)


def _parse_relative_path(text: str) -> str:
    parts = _parse_name(text).replace("\\", "/").split("/")
    if not parts[0] or ".." in parts:
        raise ValueError("path outside the directory")
    return "/".join(part for part in parts if part not in ("", "."))


def _parse_number(text: str) -> float:
    if not math.isfinite(number := float(text.replace(",", "."))):
        raise ValueError("not finite")
    return number


def _parse_integer(text: str) -> int:
    return int(re.sub(r"[.,]0{1,2}$", "", text))  # pandas writes a column with empty cells as floats.


def _parse_timestamp(text: str) -> datetime:
    if (timestamp := datetime.fromisoformat(text)).tzinfo is None:
        raise ValueError("no UTC offset")
    return timestamp
