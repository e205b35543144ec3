"""The rows of one modality grouped into tracklets, as arrays that filter and score them quickly."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import NamedTuple

import numpy as np

from agfreid.evaluation.similarity import get_thread_count
from agfreid.retrieval.entry import compute_key
from agfreid.retrieval.lookup import Names, parse_names
from agfreid.retrieval.row_files import NO_KEY, NO_TIME
from agfreid.retrieval.times import TimeLike, format_time, parse_time, to_microseconds
from agfreid.utils.errors import UserError

GATHER_BYTES = 2**19  # Rows are copied in blocks that stay in the CPU cache.
MAX_GATHERED_FRACTION = 0.5  # Above it, scoring every row is faster than copying the selected ones.


class SearchFilter(NamedTuple):
    """Selects tracklets from any of `cameras` that overlap the closed interval from `since` to `until`."""

    cameras: tuple[str, ...] = ()
    since: datetime | None = None
    until: datetime | None = None


def parse_search_filter(camera: Names | None, since: TimeLike | None, until: TimeLike | None) -> SearchFilter:
    """Validate the arguments of `Gallery.search` that have these names."""
    start = None if since is None else parse_time(since, "--since")
    end = None if until is None else parse_time(until, "--until", is_upper_bound=True)
    if start and end and start > end:
        raise UserError(f"--since must not be after --until; got {format_time(start)} and {format_time(end)}.")
    return SearchFilter(parse_names(camera, "camera"), start, end)


class TrackletIndex:
    """Groups rows by tracklet. An image in no tracklet is a group of its own. Groups are ordered by their first row.

    Args:
        keys: The `KEYS_DTYPE` record of every row.
        vacant_rows: The rows to leave out. At least one other row must exist.

    Attributes:
        is_tracklet: For each group, False if it is an image in no tracklet.
        sizes: The number of rows in each group.
    """

    def __init__(self, keys: np.ndarray, vacant_rows: Sequence[int]) -> None:
        self._rows = np.arange(len(keys))
        if vacant_rows:
            self._rows = np.delete(self._rows, vacant_rows)
            keys = keys[self._rows]
        order, self._offsets = _group_rows(np.ascontiguousarray(keys["tracklet"]))
        if order is not None:
            self._rows, keys = self._rows[order], keys[order]
        self.sizes = np.diff(self._offsets, append=len(keys))
        self._has_single_rows = len(self._offsets) == len(keys)
        first_keys = keys if self._has_single_rows else keys[self._offsets]
        self._tracklet_keys = np.array(first_keys["tracklet"])
        self._cameras = np.array(first_keys["camera"])
        self.is_tracklet = self._tracklet_keys != NO_KEY
        self._is_consecutive = order is None and not vacant_rows
        times = np.array(keys["time"])
        self._start_times = self._end_times = times
        if not self._has_single_rows:
            self._end_times = np.maximum.reduceat(times, self._offsets)
            known_times = np.where(times == NO_TIME, np.repeat(self._end_times, self.sizes), times)
            self._start_times = np.minimum.reduceat(known_times, self._offsets)
        self._is_timed = self._end_times != NO_TIME

    def select_groups(self, search_filter: SearchFilter, excluded_key: int | None) -> tuple[np.ndarray, int]:
        """Return a boolean mask of the groups that pass, and the number that fail only for lack of a time."""
        mask = np.full(len(self.sizes), not search_filter.cameras)
        for camera in search_filter.cameras:
            mask |= self._cameras == compute_key(camera)
        if excluded_key is not None:
            mask &= self._tracklet_keys != excluded_key
        untimed_count = 0
        if search_filter.since or search_filter.until:
            untimed_count = int(np.count_nonzero(mask & ~self._is_timed))
            mask &= self._is_timed
        if search_filter.since:
            mask &= self._end_times >= to_microseconds(search_filter.since)
        if search_filter.until:
            mask &= self._start_times <= to_microseconds(search_filter.until)
        return mask, untimed_count

    def get_rows(self, group: int) -> np.ndarray:
        return self._rows[self._offsets[group] : self._offsets[group] + self.sizes[group]]

    def score_groups(self, features: np.ndarray, query: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Return the dot product of `query` (width,) with the mean feature of each group in `mask`."""
        row_mask = mask if self._has_single_rows else np.repeat(mask, self.sizes)
        selected_count = np.count_nonzero(row_mask)
        if self._is_consecutive and selected_count == len(features):
            similarities = features @ query
        elif selected_count <= MAX_GATHERED_FRACTION * len(features):
            shards = np.array_split(self._rows[row_mask], get_thread_count())
            with ThreadPoolExecutor(len(shards)) as executor:  # BLAS uses one thread for blocks this small.
                similarities = np.concatenate(
                    list(executor.map(lambda rows: _multiply_rows(features, rows, query), shards))
                )
        else:
            similarities = (features @ query)[row_mask if self._is_consecutive else self._rows[row_mask]]
        if self._has_single_rows:
            return similarities
        sizes = self.sizes[mask]
        return np.add.reduceat(similarities, np.cumsum(sizes) - sizes) / sizes.astype(np.float32)


def _group_rows(tracklet_keys: np.ndarray) -> tuple[np.ndarray | None, np.ndarray]:
    """Return the permutation that makes each tracklet contiguous, or None if it is, and each group's offset."""
    is_run_start = tracklet_keys == NO_KEY
    is_run_start[0] = True
    is_run_start[1:] |= tracklet_keys[1:] != tracklet_keys[:-1]
    run_starts = np.flatnonzero(is_run_start)
    keyed_runs = np.flatnonzero(tracklet_keys[run_starts] != NO_KEY)
    run_keys = tracklet_keys[run_starts[keyed_runs]]
    if np.diff(np.sort(run_keys)).all():
        return None, run_starts
    _, first_indices, inverse = np.unique(run_keys, return_index=True, return_inverse=True)
    first_runs = np.arange(len(run_starts))
    first_runs[keyed_runs] = keyed_runs[first_indices[inverse]]
    labels = np.repeat(first_runs, np.diff(run_starts, append=len(tracklet_keys)))
    order = np.argsort(labels, kind="stable")
    return order, np.flatnonzero(np.diff(labels[order], prepend=-1))


def _multiply_rows(features: np.ndarray, rows: np.ndarray, query: np.ndarray) -> np.ndarray:
    """Return `features[rows] @ query` in constant extra memory."""
    similarities = np.empty(len(rows), np.float32)
    block = np.empty((max(1, GATHER_BYTES // features[0].nbytes), features.shape[1]), np.float32)
    for start in range(0, len(rows), len(block)):
        block_rows = rows[start : start + len(block)]
        # With the default mode, `take` copies through a buffer.
        gathered = features.take(block_rows, axis=0, out=block[: len(block_rows)], mode="clip")
        np.matmul(gathered, query, out=similarities[start : start + len(block)])
    return similarities
