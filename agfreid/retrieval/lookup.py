"""Finding a gallery's cameras and tracklets by name."""

import sqlite3
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

from agfreid.retrieval.paths import format_lines, to_list
from agfreid.utils.errors import UserError

MAX_NAME_LENGTH = 1000

Names = str | int | Iterable[str | int]


def parse_name(value: Any, parameter: str) -> str:
    """Validate a camera's name or a tracklet's ID. An integer is converted to a string."""
    name = str(value) if isinstance(value, Integral) else value
    is_valid = isinstance(name, str) and 0 < len(name) <= MAX_NAME_LENGTH
    if not is_valid or name != name.encode(errors="replace").decode():
        raise UserError(
            f"{parameter} must be an integer or valid text of 1 to {MAX_NAME_LENGTH} characters; got {value!r:.100}."
        )
    return str(name)


def parse_names(values: Names | None, parameter: str) -> tuple[str, ...]:
    """Validate one name or several. An empty list is rejected, because it would read as no condition at all."""
    if values is None:
        return ()
    names = tuple(dict.fromkeys(parse_name(value, parameter) for value in to_list(values)))
    if not names:
        raise UserError(f"{parameter} is an empty list. Pass at least one name, or None.")
    return names


def check_cameras_exist(connection: sqlite3.Connection, cameras: Sequence[str]) -> None:
    for camera in cameras:
        if not connection.execute("SELECT 1 FROM entries WHERE camera = ?", [camera]).fetchone():
            rows = connection.execute("SELECT DISTINCT camera FROM entries WHERE camera IS NOT NULL ORDER BY 1")
            known = format_lines([name for (name,) in rows])
            raise UserError(
                f"The gallery has no entry from camera {camera!r}. "
                + (f"Its cameras are:{known}" if known else "No entry has a camera; pass --camera to `agfreid index`.")
            )


def find_tracklet_key(connection: sqlite3.Connection, tracklet_id: str, cameras: Sequence[str], hint: str) -> int:
    """Return the key of the one tracklet with this ID, among `cameras` if any. `hint` resolves an ambiguous ID."""
    statement = "SELECT tracklet_key, camera FROM entries WHERE tracklet_id = ? GROUP BY tracklet_key"
    found = [row for row in connection.execute(statement, [tracklet_id]) if not cameras or row[1] in cameras]
    if not found:
        raise UserError(
            f"The gallery has no tracklet {tracklet_id!r}{' from ' + ', '.join(cameras) if cameras else ''}. "
            "Pass an ID as `agfreid search` prints it."
        )
    if len(found) > 1:
        raise UserError(
            f"{len(found):,} tracklets have the ID {tracklet_id!r}. {hint}, or pass the tracklet's directory. "
            "Their cameras are:" + format_lines([camera for _, camera in found])
        )
    return found[0][0]
