"""Ranking the tracklets of one modality against a query feature."""

import sqlite3
from typing import NamedTuple

import numpy as np

from agfreid.datasets.images import DECODER_VERSION
from agfreid.retrieval.database import ENTRY_COLUMNS, GalleryDatabase, list_vacant_rows
from agfreid.retrieval.entry import Entry
from agfreid.retrieval.manifest import make_corruption_error
from agfreid.retrieval.row_files import NO_TIME
from agfreid.retrieval.tracklet_index import SearchFilter, TrackletIndex
from agfreid.structures.modality import Modality

MAX_LISTED_CROP_COUNT = 10
COHORT_SIZE = 2000


class Candidate(NamedTuple):
    """A ranked tracklet, or an image that is in none.

    Attributes:
        similarity: The mean over all its images.
        modality: Their modality.
        image_count: Their number.
        best_entry: The image most similar to the query.
        entries: Up to `MAX_LISTED_CROP_COUNT` images in order of time, with the first, the last and the best.
        thumbnails: A data URI for the path of each of `entries` that has no file.
    """

    similarity: float
    modality: Modality
    image_count: int
    best_entry: Entry
    entries: list[Entry]
    thumbnails: dict[bytes, str]


class Ranking(NamedTuple):
    """The best candidates of one modality, and counts of those that were searched."""

    candidates: list[Candidate]
    size: int = 0  # tracklets, and images that are in none
    tracklet_count: int = 0
    untimed_count: int = 0  # left out by a time filter
    outdated_count: int = 0
    is_empty: bool = False  # whatever the filter


class Ranker:
    """Searches `database`, and caches its tracklet indexes until it changes."""

    def __init__(self, database: GalleryDatabase) -> None:
        self.directory = database.directory
        self._database = database
        self._indexes: dict[Modality, tuple[object, TrackletIndex | None]] = {}

    def rank_tracklets(
        self,
        connection: sqlite3.Connection,
        query: np.ndarray,
        modality: Modality,
        top_k: int,
        search_filter: SearchFilter,
        excluded_key: int | None = None,
    ) -> Ranking:
        """Find the `top_k` tracklets by the dot product of their mean feature with `query` (width,), exactly.

        Ties keep the row order. The tracklet with `excluded_key` is left out.
        """
        row_count = self._database.count_rows(connection, modality)
        index = self._get_index(connection, modality, row_count)
        if index is None:
            return Ranking([], is_empty=True)
        mask, untimed_count = index.select_groups(search_filter, excluded_key)
        groups = np.flatnonzero(mask)
        if not groups.size:
            return Ranking([], untimed_count=untimed_count)

        query = query.astype(np.float32)
        features = self._database.features[modality].map_rows(row_count)
        similarities = index.score_groups(features, query, mask)
        if not np.isfinite(similarities).all():
            cause = f"{self._database.features[modality].path.name} has non-finite values"
            raise make_corruption_error(self.directory, cause)
        top_k = min(top_k, len(groups))
        best = np.flatnonzero(similarities >= np.partition(similarities, -top_k)[-top_k])
        best = best[np.argsort(-similarities[best], kind="stable")[:top_k]]

        times = self._database.keys[modality].map_rows(row_count)["time"]
        candidates = []
        for position in best:
            rows = index.get_rows(int(groups[position]))
            best_row = int(rows[np.argmax(features[rows] @ query)])
            entries = {row: self._read_entry(connection, modality, row) for row in _sample_rows(rows, times, best_row)}
            ordered = sorted(entries.values(), key=lambda entry: (entry.recording_time or 0, entry.video_time or 0))
            similarity = float(similarities[position])
            thumbnails = read_thumbnails(connection, ordered)
            candidates.append(Candidate(similarity, modality, len(rows), entries[best_row], ordered, thumbnails))
        tracklet_count = int(np.count_nonzero(mask & index.is_tracklet))
        outdated_count = 0
        if not any(search_filter):  # Outdated entries come from format 1, so they have no camera and no time.
            statement = "SELECT count(*) FROM entries WHERE modality = ? AND decoder_version < ?"
            (outdated_count,) = connection.execute(statement, (modality, DECODER_VERSION)).fetchone()
        return Ranking(candidates, len(groups), tracklet_count, untimed_count, outdated_count)

    def score_cohort(
        self, connection: sqlite3.Connection, query: np.ndarray, modality: Modality, excluded_key: int | None
    ) -> np.ndarray:
        """Return the similarities of a random sample of the tracklets, whatever the filter."""
        row_count = self._database.count_rows(connection, modality)
        index = self._get_index(connection, modality, row_count)
        if index is None:
            return np.empty(0)
        group_count = len(index.sizes)
        mask = np.zeros(group_count, bool)
        mask[np.random.default_rng(0).choice(group_count, min(COHORT_SIZE, group_count), replace=False)] = True
        mask &= index.select_groups(SearchFilter(), excluded_key)[0]
        features = self._database.features[modality].map_rows(row_count)
        return index.score_groups(features, query.astype(np.float32), mask) if mask.any() else np.empty(0)

    def _get_index(self, connection: sqlite3.Connection, modality: Modality, row_count: int) -> TrackletIndex | None:
        revision = (connection.execute("SELECT token FROM revision").fetchone(), row_count)
        cached = self._indexes.get(modality)
        if cached is None or cached[0] != revision:
            vacant_rows = list_vacant_rows(connection, modality)
            index = None
            if row_count > len(vacant_rows):
                index = TrackletIndex(self._database.keys[modality].map_rows(row_count), vacant_rows)
            cached = self._indexes[modality] = (revision, index)
        return cached[1]

    def _read_entry(self, connection: sqlite3.Connection, modality: Modality, row: int) -> Entry:
        statement = f"SELECT {ENTRY_COLUMNS} FROM entries WHERE modality = ? AND row = ?"
        fields = connection.execute(statement, (modality, row)).fetchone()
        if not fields or not isinstance(fields[0], bytes):
            raise make_corruption_error(self.directory, f"the database has no path for {modality} row {row}")
        return Entry(*fields)


def read_thumbnails(connection: sqlite3.Connection, entries: list[Entry]) -> dict[bytes, str]:
    """Return the stored data URI for the path of each of `entries` that has no file."""
    statement = "SELECT path, data_uri FROM thumbnails WHERE path = ?"
    return dict(row for entry in entries if not entry.has_file for row in connection.execute(statement, [entry.path]))


def _sample_rows(rows: np.ndarray, times: np.ndarray, best_row: int) -> list[int]:
    if len(rows) > MAX_LISTED_CROP_COUNT:
        timed_rows = rows[times[rows] != NO_TIME]
        rows = timed_rows[np.argsort(times[timed_rows], kind="stable")] if timed_rows.size else rows
        rows = rows[np.linspace(0, len(rows) - 1, MAX_LISTED_CROP_COUNT - 1).round().astype(np.intp)]
    return [*rows.tolist(), best_row]
