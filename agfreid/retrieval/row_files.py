"""The binary files of one modality: a row of features and a row of search keys for each entry."""

import os
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from agfreid.retrieval.entry import Entry, compute_key

# These repeat columns of the database, which takes longer to read them than a search takes to rank.
KEYS_DTYPE = np.dtype([("tracklet", "<i8"), ("camera", "<i8"), ("time", "<i8")])
NO_KEY = 0
NO_TIME = np.iinfo(np.int64).min


def build_keys(entries: Iterable[Entry]) -> np.ndarray:
    """Return a `KEYS_DTYPE` record for each entry."""
    get_camera_key = cache(compute_key)
    records = [
        (
            entry.tracklet_key or NO_KEY,
            get_camera_key(entry.camera) if entry.camera else NO_KEY,
            entry.recording_time if entry.timestamp else NO_TIME,
        )
        for entry in entries
    ]
    return np.array(records, KEYS_DTYPE)


class RowFile:
    """A file of rows of `dtype`, with no header."""

    def __init__(self, path: Path, dtype: np.dtype) -> None:
        self.path = path
        self._dtype = dtype
        self._cached_map: tuple[tuple[int, int], np.ndarray] | None = None

    def count_rows(self) -> int:
        return self.path.stat().st_size // self._dtype.itemsize

    def map_rows(self, row_count: int) -> np.ndarray:
        # Cache the map: its first page faults take longer than a search. A rebuilt gallery has another inode.
        key = (self.path.stat().st_ino, row_count)
        cached = self._cached_map
        if cached is None or cached[0] != key:
            cached = self._cached_map = (key, np.asarray(np.memmap(self.path, self._dtype, "r", shape=row_count)))
        return cached[1]

    def write_rows(self, rows: Sequence[int], values: Iterable[np.ndarray]) -> None:
        """Write each of `values` at its row, and sync the file."""
        with self.path.open("r+b") as file:
            next_row = 0
            for row, value in zip(rows, values, strict=True):
                if row != next_row:  # A seek flushes the buffer.
                    file.seek(row * self._dtype.itemsize)
                file.write(np.asarray(value, self._dtype.base).tobytes())
                next_row = row + 1
            file.flush()
            os.fsync(file.fileno())

    def truncate_rows(self, row_count: int) -> None:
        self._cached_map = None
        size = row_count * self._dtype.itemsize
        if self.path.stat().st_size > size:
            os.truncate(self.path, size)
