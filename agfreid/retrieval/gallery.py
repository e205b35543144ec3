"""The public `Gallery` class: index person crops and tracklets once, then search them."""

from __future__ import annotations  # Embedder is imported only for type checking, because it imports torch.

import os
import warnings
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agfreid.datasets.modality_detection import AUTO, parse_modality_option
from agfreid.evaluation.features import load_features
from agfreid.evaluation.verification import validate_rate
from agfreid.retrieval.calibration import Calibration
from agfreid.retrieval.content import ContentProblem
from agfreid.retrieval.database import GalleryDatabase, create_database
from agfreid.retrieval.entry import Entry
from agfreid.retrieval.indexing import Indexer, IndexReport
from agfreid.retrieval.lookup import Names, parse_name, parse_names
from agfreid.retrieval.manifest import Manifest
from agfreid.retrieval.memory_images import inspect_images, is_memory_image, store_images
from agfreid.retrieval.metadata import check_tracklets_continue, parse_metadata
from agfreid.retrieval.paths import parse_sources, to_absolute_path, to_list
from agfreid.retrieval.query import embed_query, read_tracklet_query
from agfreid.retrieval.ranking import Ranker
from agfreid.retrieval.result import SearchResult
from agfreid.retrieval.retention import (
    RemovalReport,
    Selection,
    parse_cutoff,
    remove_entries,
    remove_superseded_entries,
)
from agfreid.retrieval.search import ALL, SearchOptions, run_search
from agfreid.retrieval.store import count_entries, start_update
from agfreid.retrieval.times import TimeLike
from agfreid.retrieval.tracklet_index import parse_search_filter
from agfreid.structures.modality import Modality
from agfreid.utils.errors import UserError
from agfreid.utils.files import PathLike

if TYPE_CHECKING:
    from agfreid.engine.inference import Embedder

MAX_TOP_K = 1000


class Gallery:
    """A directory of features from one model. The first `add` creates it, and each change is durable on return.

    Args:
        path: The gallery's directory.
        model: The result of `agfreid.load_model`. If None, the gallery must exist, and the checkpoint that it records
            is loaded on first use.
    """

    def __init__(self, path: PathLike, model: Embedder | None = None) -> None:
        self.path = Path(to_absolute_path(path, "gallery"))
        self._model = model
        self._database: GalleryDatabase | None = None
        self._calibration: tuple[tuple[int, ...], Calibration] | None = None
        if model is None or self._is_created():
            self._open_database()

    @property
    def checkpoint(self) -> Path:
        """The checkpoint's path at the last `add`."""
        return Path(self._open_database().manifest.checkpoint)

    @property
    def model(self) -> Embedder:
        return self._model or self.load_model()

    def load_model(self, checkpoint: PathLike | None = None, **options: Any) -> Embedder:
        """Load the gallery's model, from `checkpoint` if it has moved. `options` go to `agfreid.load_model`."""
        if checkpoint is None and not self.checkpoint.is_file():
            raise UserError(
                f"{self.path} was indexed with {str(self.checkpoint)!r}, which no longer exists. "
                "Pass its new path with --checkpoint, or use Gallery(path, model) in Python."
            )
        from agfreid.engine.inference import load_model  # Counting and removing do not import torch.

        model = load_model(checkpoint or self.checkpoint, **options)
        _check_same_model(model, self._open_database())
        self._model = model
        return model

    def count(self, modality: str | Modality) -> int:
        """Return the number of images of `modality`."""
        modality = Modality.parse(modality)
        return count_entries(self._open_database(), modality) if self._is_created() else 0

    def add(self, images: Any, modality: str | Modality = AUTO, **options: Any) -> int:
        """Call `index_images`, warn about the files that it left out, and return the number embedded.

        Raises:
            UserError: If an image could not be indexed, after all the others have been stored.
        """
        report = self.index_images(images, modality, **options)
        for message in report.format_warnings():
            warnings.warn(message, stacklevel=2)
        report.raise_for_errors()
        return report.embedded_count

    def index_images(
        self,
        images: Any,
        modality: str | Modality = AUTO,
        *,
        color_order: str | None = None,
        camera: Any = None,
        timestamp: Any = None,
        tracklet_id: Any = None,
        box: Any = None,
        allow_grayscale: bool = False,
        allow_landscape: bool = False,
    ) -> IndexReport:
        """Embed and store images in memory, or the image files that are new or have changed.

        `camera`, `timestamp`, `tracklet_id` and `box` each take one value, or one for each item of `images`. For the
        crops that a tracklets.csv lists, they come from that table.

        Args:
            images: Files and directories to scan recursively, or else arrays and PIL images.
            modality: "visible", "infrared", or "auto" to take it from tracklets.csv or detect it in each image.
            color_order: "rgb" or "bgr", required for color arrays.
            camera: The camera's name.
            timestamp: The recording time, as a datetime or in ISO 8601. Without an offset it is local time.
            tracklet_id: Images with the same camera and ID are ranked as one tracklet, also across calls.
            box: The crop's position in its frame, (x1, y1, x2, y2).
            allow_grayscale: Accept grayscale images as visible.
            allow_landscape: Accept images that have the shape of a full camera frame.

        Returns:
            The number embedded, and the images that were skipped, excluded or unusable.
        """
        stated_modality = parse_modality_option(modality)
        items = to_list(images)
        metadata = parse_metadata(len(items), camera, timestamp, tracklet_id, box)
        is_allowed = {ContentProblem.GRAYSCALE: allow_grayscale, ContentProblem.FULL_FRAME: allow_landscape}
        allowed_problems = [problem for problem in is_allowed if is_allowed[problem]]
        if any(map(is_memory_image, items)):
            usable, errors = inspect_images(items, metadata, stated_modality, color_order, allowed_problems)
            database = self._start_update([item.entry for item in usable], [])
            report = IndexReport(store_images(database, self.model, usable, color_order), errors=errors)
        else:
            sources = dict(zip(parse_sources(items), metadata, strict=True))
            indexer = Indexer(self.model, stated_modality, allowed_problems)
            entries = indexer.scan_sources(sources, self.path)
            pending = indexer.select_pending(self._open_database() if self._is_created() else None, entries, sources)
            pending_entries = [entry for group in pending.values() for entry in group]
            indexer.check_content(pending_entries, len(entries))
            database = self._start_update(pending_entries, sources)
            indexer.embed_and_store(database, pending)
            report = indexer.report
            report.superseded_count = remove_superseded_entries(database, entries)
        database.compact()
        return report

    def remove(
        self,
        images: PathLike | Iterable[PathLike] | None = None,
        modality: str | Modality | None = None,
        **options: Any,
    ) -> int:
        """Call `remove_entries`, and return the number of images removed."""
        return self.remove_entries(images, modality, **options).removed_count

    def remove_entries(
        self,
        images: PathLike | Iterable[PathLike] | None = None,
        modality: str | Modality | None = None,
        *,
        tracklet_id: Names | None = None,
        camera: Names | None = None,
        older_than: TimeLike | None = None,
        delete_crops: bool | None = None,
    ) -> RemovalReport:
        """Erase entries, and keep them out of later `add` calls on a parent directory.

        Pass either `images`, or conditions, all of which an entry must meet.

        Args:
            images: Files or directories, which need not exist any more.
            modality: Remove only entries of this modality. If None, both.
            tracklet_id: One or more tracklets.
            camera: One or more cameras.
            older_than: An age such as "30d", or a time. A tracklet goes as a whole if any of its images is older. An
                image with no recording time is as old as its file, or as its entry if it came from memory.
            delete_crops: Whether to delete the image files too, with their rows in tracklets.csv. Required with
                conditions if any of the files exist, since nothing else records which they are.

        Returns:
            The numbers of images removed, and of files deleted and kept.
        """
        stated_modality = parse_modality_option(modality)
        selection = Selection(
            modalities=list(Modality) if stated_modality is None else [stated_modality],
            sources=[] if images is None else parse_sources(images),
            tracklet_ids=parse_names(tracklet_id, "tracklet_id"),
            cameras=parse_names(camera, "camera"),
            cutoff=None if older_than is None else parse_cutoff(older_than),
        )
        if (images is not None) == selection.has_conditions:
            raise UserError(
                "Select what to remove either by paths, or by any of --tracklet (tracklet_id=), --camera (camera=) and "
                f"--older-than (older_than=); got {'both' if selection.has_conditions else 'neither'}."
            )
        return remove_entries(self._open_database(), selection, delete_crops)

    def search(
        self,
        images: Any = None,
        modality: str | Modality = AUTO,
        top: int = 10,
        *,
        tracklet_id: str | int | None = None,
        tracklet_camera: str | int | None = None,
        among: str | Modality | None = None,
        camera: Names | None = None,
        since: TimeLike | None = None,
        until: TimeLike | None = None,
        color_order: str | None = None,
        calibration: PathLike | None = None,
        fpir: float | None = None,
        false_accepts: float | None = None,
    ) -> SearchResult:
        """Rank tracklets, and images that are in none, by their mean similarity to the images of one identity.

        Args:
            images: A file, directory, array or PIL image, or a list of them.
            modality: The modality of the query, or "auto".
            top: The number of matches to return.
            tracklet_id: Instead of `images`, a tracklet of the gallery. It is left out of the ranking.
            tracklet_camera: That tracklet's camera, if several cameras use its ID.
            among: The modality to rank, or "all". If None, the one that the query is not in.
            camera: Rank only the entries of these cameras.
            since: Rank only tracklets that end at or after this time, date or age. Without an offset it is local time.
            until: Rank only tracklets that start at or before it. A date includes its whole day.
            color_order: "rgb" or "bgr", required for color arrays.
            calibration: A features file of held-out identities, from which a threshold is estimated.
            fpir: The fraction of searches for an absent identity that may reach the threshold. The default is 0.01.
            false_accepts: Instead of `fpir`, the fraction of different-identity pairs that may reach the threshold.

        Returns:
            The matches, best first. No match is marked if the calibration is too small for `fpir`.
        """
        stated_modality = parse_modality_option(modality)
        validate_query_options(images, tracklet_id, tracklet_camera)
        if not isinstance(top, Integral) or not 1 <= top <= MAX_TOP_K:
            raise UserError(f"top must be an integer between 1 and {MAX_TOP_K}; got {top!r}.")
        validate_threshold_options(calibration, fpir, false_accepts)
        options = SearchOptions(
            top_k=top,
            modalities=None if among is None else list(Modality) if among == ALL else [Modality.parse(among)],
            search_filter=parse_search_filter(camera, since, until),
            calibration=None if calibration is None else self._load_calibration(calibration),
            fpir=fpir,
            false_accepts=false_accepts,
        )
        database = self._open_database()
        query = None if images is None else embed_query(self.model, database, images, stated_modality, color_order)
        with database.begin() as connection:
            if query is None:
                name, cameras = parse_name(tracklet_id, "tracklet_id"), parse_names(tracklet_camera, "tracklet_camera")
                query = read_tracklet_query(database, connection, name, cameras, stated_modality)
            return run_search(self._ranker, connection, query, options)

    @cached_property
    def _ranker(self) -> Ranker:
        return Ranker(self._open_database())

    def _start_update(self, entries: Sequence[Entry], sources: Collection[bytes]) -> GalleryDatabase:
        """Create the gallery if necessary, and prepare it for `entries`, which are at or below `sources`."""
        manifest = _build_manifest(self.model)
        if not self._is_created():
            create_database(self.path, manifest)
        database = self._open_database()
        with database.begin() as connection:
            check_tracklets_continue(connection, entries)
        start_update(database, manifest, sources)
        return database

    def _is_created(self) -> bool:
        """Return False if `path` does not exist or is an empty directory."""
        return any(self.path.iterdir()) if self.path.is_dir() else os.path.lexists(self.path)

    def _open_database(self) -> GalleryDatabase:
        if self._database is None:
            if not self._is_created():
                raise UserError(f"There is no gallery at {self.path}. Check the path, or run `agfreid index` first.")
            database = GalleryDatabase(self.path)
            if self._model:
                _check_same_model(self._model, database)
            self._database = database
        return self._database

    def _load_calibration(self, path: PathLike) -> Calibration:
        try:
            status = os.stat(to_absolute_path(path, "calibration"))
        except OSError as error:
            raise UserError(f"Cannot read the calibration {path}: {error.strerror}. Check the path.") from error
        cache_key = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)
        if self._calibration is None or self._calibration[0] != cache_key:
            features = load_features(path)
            if features.model != self._open_database().manifest.fingerprint:
                raise UserError(
                    f"{path} does not come from the model of {self.path}, so its thresholds do not apply. "
                    "Create it with `agfreid test CONFIG CHECKPOINT --save-features`, from the gallery's checkpoint."
                )
            self._calibration = (cache_key, Calibration(features))
        return self._calibration[1]


def validate_query_options(images: Any, tracklet_id: str | int | None, tracklet_camera: str | int | None) -> None:
    """Raise `UserError` unless these arguments of `Gallery.search` give one query."""
    if (images is None) == (tracklet_id is None):
        raise UserError(
            f"Pass either query images or --tracklet (tracklet_id=); got {'neither' if images is None else 'both'}."
        )
    if tracklet_camera is not None and tracklet_id is None:
        raise UserError(f"--tracklet-camera {tracklet_camera!r} requires --tracklet. To filter, use --camera.")


def validate_threshold_options(calibration: PathLike | None, fpir: float | None, false_accepts: float | None) -> None:
    """Raise `UserError` unless these arguments of `Gallery.search` are consistent."""
    if fpir is not None and false_accepts is not None:
        raise UserError(f"Pass --fpir or --false-accepts, not both; got {fpir:g} and {false_accepts:g}.")
    for option, rate in {"--fpir": fpir, "--false-accepts": false_accepts}.items():
        if rate is not None:
            validate_rate(option, rate)
            if calibration is None:
                raise UserError(f"{option} requires held-out identities. Add --calibration FEATURES.npz.")


def _build_manifest(model: Embedder) -> Manifest:
    return Manifest(os.path.abspath(model.path), model.fingerprint, model.width)


def _check_same_model(model: Embedder, database: GalleryDatabase) -> None:
    if not database.manifest.has_same_model(_build_manifest(model)):
        raise UserError(
            f"{database.directory} was indexed with another model than the one in {model.path}, and features of two "
            f"models are not comparable. Use that model (it was {database.manifest.checkpoint!r}) or create a new "
            "gallery."
        )
