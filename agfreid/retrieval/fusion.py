"""Making the similarities of same-modality and cross-modality pairs comparable, for a search of both modalities.

Two people look more alike within a modality than across modalities, so raw similarities would bury the matches of
the other modality.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from agfreid.structures.modality import Modality

Scorer = Callable[[float], float]  # a non-decreasing function of a similarity

MIN_COHORT_SIZE = 4  # A smaller cohort is padded with the statistics of both modalities.
MIN_DEVIATION = 1e-6


def build_cohort_scorers(cohorts: Mapping[Modality, np.ndarray]) -> dict[Modality, Scorer]:
    """Standardize each modality by the query's similarities to a sample of its tracklets (Z-norm).

    Nearly all of a gallery shows other people, so the sample stands in for labeled different-identity pairs.
    """
    pooled = np.concatenate(list(cohorts.values()), dtype=np.float64)

    def build_scorer(cohort: np.ndarray) -> Scorer:
        size = max(len(cohort), MIN_COHORT_SIZE)
        padding = size - len(cohort)
        mean = (cohort.sum() + padding * pooled.mean()) / size
        variance = (np.square(cohort - mean).sum() + padding * pooled.var()) / size
        return lambda similarity: float((similarity - mean) / max(variance**0.5, MIN_DEVIATION))

    return {modality: build_scorer(cohort) for modality, cohort in cohorts.items()}


def build_quantile_scorer(knots: Sequence[tuple[float, float]]) -> Scorer:
    """Interpolate between pairs of a same-modality and a cross-modality similarity of equal false accept rate.

    A knot that would make the function decrease, given the earlier ones, is ignored.
    """
    kept: list[tuple[float, float]] = []
    for same, cross in (*knots, (-1, -1), (1, 1)):
        if all((same - other_same) * (cross - other_cross) > 0 for other_same, other_cross in kept):
            kept.append((same, cross))
    same_values, cross_values = zip(*sorted(kept), strict=True)
    return lambda similarity: float(np.interp(similarity, same_values, cross_values))
