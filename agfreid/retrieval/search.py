"""One search: rank each modality, make the rankings comparable, and apply the threshold."""

import sqlite3
from collections.abc import Sequence
from typing import NamedTuple

from agfreid.evaluation.open_set import DEFAULT_FPIR
from agfreid.evaluation.verification import Threshold
from agfreid.retrieval.calibration import Calibration
from agfreid.retrieval.fusion import Scorer, build_cohort_scorers, build_quantile_scorer
from agfreid.retrieval.lookup import check_cameras_exist
from agfreid.retrieval.match import build_match
from agfreid.retrieval.query import Query
from agfreid.retrieval.ranking import Ranker, Ranking
from agfreid.retrieval.result import SearchResult
from agfreid.retrieval.tracklet_index import SearchFilter
from agfreid.structures.modality import Modality
from agfreid.utils.errors import UserError

ALL = "all"


class SearchOptions(NamedTuple):
    """The validated arguments of `Gallery.search`. If `modalities` is None, it is the one that the query is not in."""

    top_k: int
    modalities: Sequence[Modality] | None
    search_filter: SearchFilter
    calibration: Calibration | None = None
    fpir: float | None = None
    false_accepts: float | None = None


def run_search(ranker: Ranker, connection: sqlite3.Connection, query: Query, options: SearchOptions) -> SearchResult:
    """Search the state of the gallery that the transaction of `connection` sees."""
    modalities = options.modalities or [Modality(1 - query.modality)]
    if options.calibration and modalities == [query.modality]:
        raise UserError(
            f"A calibration applies across modalities only. Omit it to search among {query.modality} images, or pass "
            f"--among {ALL}."
        )
    check_cameras_exist(connection, options.search_filter.cameras)
    feature = query.features.mean(axis=0)
    own_key = query.tracklet.tracklet_key if query.tracklet else None
    rankings = {
        modality: ranker.rank_tracklets(connection, feature, modality, options.top_k, options.search_filter, own_key)
        for modality in modalities
    }
    if all(ranking.is_empty for ranking in rankings.values()):
        hint = f", or pass --among {Modality(1 - modalities[0])}" if len(modalities) == 1 else ""
        raise UserError(f"{ranker.directory} has no {' or '.join(map(str, modalities))} images. Index some{hint}.")

    fpir = (options.fpir or DEFAULT_FPIR) if options.calibration and options.false_accepts is None else None
    threshold = None
    scorers: dict[Modality, Scorer] = dict.fromkeys(modalities, float)
    if any(ranking.candidates for ranking in rankings.values()):
        if options.calibration:
            threshold, scorers = _apply_calibration(options.calibration, query, rankings, fpir, options.false_accepts)
        elif len(modalities) > 1:
            cohorts = {modality: ranker.score_cohort(connection, feature, modality, own_key) for modality in modalities}
            scorers = build_cohort_scorers(cohorts)
    scored = [(scorers[key](item.similarity), item) for key in modalities for item in rankings[key].candidates]
    scored = sorted(scored, key=lambda pair: -pair[0])[: options.top_k]
    return SearchResult(
        matches=[build_match(rank, item, score, threshold) for rank, (score, item) in enumerate(scored, start=1)],
        queries=query.paths,
        modality=query.modality,
        among=modalities[0] if len(modalities) == 1 else ALL,
        gallery_size=sum(ranking.size for ranking in rankings.values()),
        tracklet_count=sum(ranking.tracklet_count for ranking in rankings.values()),
        search_filter=options.search_filter,
        is_calibrated=options.calibration is not None,
        threshold=threshold,
        fpir=fpir,
        untimed_count=sum(ranking.untimed_count for ranking in rankings.values()),
        outdated_count=sum(ranking.outdated_count for ranking in rankings.values()),
        query=query,
        candidates=[item for _, item in scored],
    )


def _apply_calibration(
    calibration: Calibration,
    query: Query,
    rankings: dict[Modality, Ranking],
    fpir: float | None,
    false_accepts: float | None,
) -> tuple[Threshold | None, dict[Modality, Scorer]]:
    """Return the cross-modality threshold, and scorers that put every similarity on the cross-modality scale."""
    gallery_size = sum(ranking.size for ranking in rankings.values())

    def compute_threshold(among: Modality) -> Threshold | None:
        if false_accepts is not None:
            return calibration.compute_pair_threshold(query.modality, false_accepts, among)
        return calibration.compute_search_threshold(query.features, query.modality, gallery_size, fpir or 0, among)

    threshold = compute_threshold(Modality(1 - query.modality))
    scorers: dict[Modality, Scorer] = dict.fromkeys(rankings, float)
    if query.modality in rankings:
        knots = calibration.compute_equivalent_similarities(query.features, query.modality)
        same_threshold = compute_threshold(query.modality)
        if threshold and same_threshold:  # The first knot is exact, so one threshold serves both kinds of pair.
            knots = [(same_threshold.similarity, threshold.similarity), *knots]
        else:
            threshold = None
        scorers[query.modality] = build_quantile_scorer(knots)
    return threshold, scorers
