"""Validation and display of path arguments."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from agfreid.utils.errors import UserError
from agfreid.utils.files import PathLike
from agfreid.utils.text import escape_control_characters

MAX_LISTED_COUNT = 20


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def to_list(images: Any) -> list[Any]:
    """Return the items of a collection or of an (n, height, width, channels) array, or else `[images]`."""
    is_single = images.ndim < 4 if isinstance(images, np.ndarray) else isinstance(images, str | bytes)
    return [images] if is_single or not isinstance(images, Iterable) else list(images)


def to_absolute_path(path: PathLike, name: str) -> str:
    """Validate the argument `name`. `os.path.abspath` alone would turn an empty path into the current directory."""
    if not is_path(path):
        raise UserError(f"{name} must be file or directory paths; got {type(path).__name__}.")
    if not os.fspath(path) or "\0" in os.fsdecode(path):
        raise UserError(
            f"{name} has an empty or invalid path: {os.fspath(path)!r}. Check for an unset shell variable, "
            "or pass '.' for the current directory."
        )
    return os.path.abspath(os.fsdecode(path))


def parse_sources(images: PathLike | Iterable[PathLike]) -> list[bytes]:
    """Return the absolute paths of the `images` argument of `add` or `remove`."""
    sources = [to_absolute_path(path, "images") for path in to_list(images)]
    if any(os.path.dirname(source) == source for source in sources):
        raise UserError(
            "images includes the root directory, as '$NAME/' does when the shell variable is unset. "
            "Pass the directories that contain the images."
        )
    return [os.fsencode(source) for source in sources]


def format_lines(items: Sequence[object]) -> str:
    """Format up to `MAX_LISTED_COUNT` paths or messages as indented lines that are safe to print."""
    lines = [escape_control_characters(item) for item in items[:MAX_LISTED_COUNT]]
    if len(items) > MAX_LISTED_COUNT:
        lines.append(f"... and {len(items) - MAX_LISTED_COUNT:,} more")
    return "".join(f"\n  {line}" for line in lines)
