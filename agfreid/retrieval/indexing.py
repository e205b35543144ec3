"""Adding image files to a gallery: scan, validate, then embed and store."""

from __future__ import annotations  # Embedder is imported only for type checking, because it imports torch.

import os
import random
import time
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import batched, chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from agfreid.datasets.images import read_image, resize_image, scan_images
from agfreid.datasets.modality_detection import detect_modality
from agfreid.datasets.tracklet_table import TABLE_NAME
from agfreid.retrieval.content import HINTS, ContentProblem, find_content_problems
from agfreid.retrieval.database import GalleryDatabase
from agfreid.retrieval.entry import Entry
from agfreid.retrieval.paths import format_lines
from agfreid.retrieval.store import PendingEntries, plan_update, put_entries
from agfreid.retrieval.tracklet_sources import TrackletTables
from agfreid.structures.modality import Modality
from agfreid.utils.errors import UserError

if TYPE_CHECKING:
    from agfreid.engine.inference import Embedder

COMMIT_INTERVAL_SECONDS = 2
CONTENT_SAMPLE_SIZE = 100
MAX_PROBLEM_FRACTION = 0.2  # From here on the command is wrong, rather than a few of its files.
DECODER_THREAD_COUNT = 2
DECODER_CHUNK_SIZE = 32  # One task per image would spend much of its time on thread switches.


@dataclass
class IndexReport:
    """The outcome of `Gallery.index_images`.

    Attributes:
        embedded_count: The number of images embedded and stored.
        skipped_paths: The files that are not in an image format.
        excluded_paths: The images left out because they were removed earlier.
        unlisted_paths: The crops left out because their dataset's tracklets.csv omits them.
        overridden_count: The number of crops whose modality in tracklets.csv differs from the stated one.
        superseded_count: The number of entries erased because a new extraction or a move replaced their crops.
        errors: For each image that could not be indexed, a message with its path and the cause.
    """

    embedded_count: int = 0
    skipped_paths: list[str] = field(default_factory=list)
    excluded_paths: list[str] = field(default_factory=list)
    unlisted_paths: list[str] = field(default_factory=list)
    overridden_count: int = 0
    superseded_count: int = 0
    errors: list[str] = field(default_factory=list)

    def format_warnings(self) -> list[str]:
        warnings = []
        if self.skipped_paths:
            warnings.append(
                f"Skipped {len(self.skipped_paths):,} file(s) in no supported image format:"
                + format_lines(self.skipped_paths)
            )
        if self.excluded_paths:
            # No names: they would put a removed identity back into the logs.
            warnings.append(
                f"Excluded {len(self.excluded_paths):,} image(s) that were removed, or are below removed paths. "
                "To add them again, pass the removed file, directory or tracklet directory itself."
            )
        if self.unlisted_paths:
            warnings.append(
                f"Skipped {len(self.unlisted_paths):,} crop(s) that {TABLE_NAME} does not list. Finish `agfreid "
                "extract-tracklets`, or pass their own directories:" + format_lines(self.unlisted_paths)
            )
        if self.overridden_count:
            warnings.append(
                f"The stated modality overrides the other one in {TABLE_NAME} for {self.overridden_count:,} crop(s). "
                "If that was not intended, index their directory again with the table's modality."
            )
        return warnings

    def raise_for_errors(self) -> None:
        if self.errors:
            raise UserError(
                f"{len(self.errors):,} image(s) could not be indexed; {self.embedded_count:,} others were stored."
                + format_lines(self.errors)
            )


@dataclass
class ImageStream:
    """An iterable whose `__length_hint__` gives a progress bar its total."""

    images: Iterator[np.ndarray]
    expected_count: int

    def __iter__(self) -> Iterator[np.ndarray]:
        return self.images

    def __length_hint__(self) -> int:
        return self.expected_count


class Indexer:
    """The steps of one `Gallery.index_images` call on files, which record their outcome in `report`."""

    def __init__(
        self, model: Embedder, stated_modality: Modality | None, allowed_problems: Collection[ContentProblem]
    ) -> None:
        self.report = IndexReport()
        self._model = model
        self._stated_modality = stated_modality
        self._allowed_problems = allowed_problems

    def scan_sources(self, sources: Mapping[bytes, dict[str, Any]], gallery_directory: Path) -> list[Entry]:
        """Return an entry for each image at or below `sources`, with its source's fields or its row of tracklets.csv.

        An image found twice gets the deeper source.
        """
        source_lengths: dict[bytes, int] = {}
        other_paths = set()
        for source in sources:
            image_paths, source_other_paths = scan_images(os.fsdecode(source))
            other_paths |= {path for path in source_other_paths if path.parent != gallery_directory}
            for path in map(os.fsencode, image_paths):
                source_lengths[path] = max(len(source), source_lengths.get(path, 0))
        self.report.skipped_paths = sorted(str(path) for path in other_paths if path.name != TABLE_NAME)
        has_table = len(self.report.skipped_paths) < len(other_paths)  # Retention or empty videos may leave no crop.
        if sources and not source_lengths and not has_table:
            raise UserError(
                "There are no images to index. Pass image files, directories of them, or the output of `agfreid "
                "extract-tracklets`, instead of:"
                + format_lines(self.report.skipped_paths or list(map(os.fsdecode, sources)))
            )
        entries = []
        for path, source_length in source_lengths.items():
            try:
                status = os.stat(path)
            except OSError as error:
                self.report.errors.append(f"Cannot read {os.fsdecode(path)}: {error.strerror}. Check the file or link.")
            else:
                fields = sources[path[:source_length]]
                entries.append(Entry(path, status.st_size, status.st_mtime_ns, source_length, **fields))

        entries, unlisted = TrackletTables(sources, other_paths).annotate_entries(entries)
        self.report.unlisted_paths = [os.fsdecode(entry.path) for entry in unlisted]
        if conflict := next((entry for entry in entries if entry.dataset and sources[entry.source]), None):
            raise UserError(
                f"{TABLE_NAME} in {os.fsdecode(conflict.dataset or b'')} gives the camera, time, tracklet and box of "
                f"{os.fsdecode(conflict.path)}. Omit those arguments, or edit the table."
            )
        self.report.overridden_count = sum(map(self._is_overridden, entries))
        return entries

    def select_pending(
        self, database: GalleryDatabase | None, entries: Sequence[Entry], sources: Collection[bytes]
    ) -> PendingEntries:
        """Return the entries to embed. Raise `UserError` if a parent directory would change a stored modality."""
        plan = plan_update(database, entries, self._stated_modality, sources)
        if plan.conflicting:
            raise UserError(
                f"{len(plan.conflicting):,} image(s) are indexed as {Modality(not self._stated_modality)}, and their "
                f"parent directory was now passed with modality={self._stated_modality}. Nothing was stored. Use "
                "--modality auto, or index each modality's directories separately. To correct a modality, pass the "
                "path that was indexed, or remove it first."
                + format_lines([os.fsdecode(entry.path) for entry in plan.conflicting])
            )
        self.report.excluded_paths = [os.fsdecode(entry.path) for entry in plan.excluded]
        return plan.pending

    def check_content(self, pending: Sequence[Entry], total_count: int) -> None:
        """Raise `UserError` if a sample of `pending` shows a problem in many of the `total_count` images found."""
        sample = random.Random(0).sample(pending, min(CONTENT_SAMPLE_SIZE, len(pending)))
        paths_by_problem: dict[ContentProblem, list[str]] = {problem: [] for problem in ContentProblem}
        for entry in sorted(sample, key=lambda entry: entry.path):
            path = os.fsdecode(entry.path)
            try:
                image = read_image(path)
            except UserError:
                continue  # `embed_and_store` reports it.
            for problem in self._find_problems(entry, image):
                paths_by_problem[problem].append(path)
        for problem, paths in paths_by_problem.items():
            if paths and len(paths) / len(sample) * len(pending) >= MAX_PROBLEM_FRACTION * total_count:
                raise UserError(
                    f"{len(paths)} of {len(sample)} images checked are {problem}. Nothing was stored. {HINTS[problem]}"
                    + format_lines(paths)
                )

    def embed_and_store(self, database: GalleryDatabase, pending: PendingEntries) -> None:
        """Embed one modality at a time. The visible pass detects the unknown ones, and defers the infrared images."""
        deferred: list[Entry] = []
        for modality in Modality:
            if entries := pending[modality] + (deferred if modality is Modality.INFRARED else []):
                self._embed_entries(database, entries, modality)
            if modality is Modality.VISIBLE and pending[None]:
                self._embed_entries(database, pending[None], modality, deferred)

    def _embed_entries(
        self, database: GalleryDatabase, entries: list[Entry], modality: Modality, deferred: list[Entry] | None = None
    ) -> None:
        """Commit periodically and on any exception, which bounds both the memory and the work lost."""
        decoded_entries: deque[Entry] = deque()
        uncommitted: list[np.ndarray] = []

        def commit_features() -> None:
            features = np.concatenate(uncommitted)
            uncommitted.clear()
            committed_entries = [decoded_entries.popleft() for _ in features]
            self.report.embedded_count += put_entries(database, committed_entries, features, modality)

        images = ImageStream(self._decode_images(entries, decoded_entries, deferred), len(entries))
        last_commit_time = time.monotonic()
        try:
            for batch in self._model.embed_batches(images, modality, color_order="rgb"):
                uncommitted.append(batch)
                if time.monotonic() - last_commit_time >= COMMIT_INTERVAL_SECONDS:
                    commit_features()
                    last_commit_time = time.monotonic()
        finally:
            if uncommitted:
                commit_features()

    def _decode_images(
        self, entries: Sequence[Entry], decoded_entries: deque[Entry], deferred: list[Entry] | None
    ) -> Iterator[np.ndarray]:
        """Yield each usable image and append its entry to `decoded_entries`, or to `deferred` if that is given and
        the image is infrared. Report the others."""
        with ThreadPoolExecutor(DECODER_THREAD_COUNT) as executor:
            results = executor.map(
                lambda chunk: [self._decode_image(entry, skip_infrared=deferred is not None) for entry in chunk],
                batched(entries, DECODER_CHUNK_SIZE, strict=False),
                buffersize=DECODER_THREAD_COUNT,
            )
            for entry, result in zip(entries, chain.from_iterable(results), strict=True):
                if isinstance(result, str):
                    self.report.errors.append(result)
                elif result is not None:
                    decoded_entries.append(entry)
                    yield result
                elif deferred is not None:
                    deferred.append(entry)

    def _decode_image(self, entry: Entry, skip_infrared: bool) -> np.ndarray | str | None:
        """Return the image, resized so that buffered images stay small, or an error message, or None if skipped."""
        path = os.fsdecode(entry.path)
        try:
            image = read_image(path)
        except UserError as error:
            return str(error)
        if problems := self._find_problems(entry, image):
            return f"{path} is {problems[0]}. {HINTS[problems[0]]}"
        if skip_infrared and detect_modality(image) is Modality.INFRARED:
            return None
        return resize_image(image, self._model.size, self._model.interpolation)

    def _is_overridden(self, entry: Entry) -> bool:
        return entry.listed_modality is not None and self._stated_modality not in (None, entry.listed_modality)

    def _find_problems(self, entry: Entry, image: np.ndarray) -> list[ContentProblem]:
        if entry.dataset and not self._is_overridden(entry):  # A person's box of any shape, in a known modality.
            return []
        problems = find_content_problems(image, self._stated_modality)
        return [problem for problem in problems if problem not in self._allowed_problems]
