"""Similarity thresholds and scales for a search, estimated from the features of held-out identities."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from agfreid.evaluation.protocols import split_modalities
from agfreid.evaluation.similarity import iterate_similarity_chunks, normalize_features
from agfreid.evaluation.verification import MIN_FALSE_ACCEPTS, Threshold, calibrate_threshold, select_threshold
from agfreid.structures.features import FeatureSet
from agfreid.structures.modality import Modality
from agfreid.utils.errors import UserError

# With fewer, the estimated rate depends on a few look-alikes: its relative standard error exceeds about 50%.
MIN_EFFECTIVE_IDENTITY_COUNT = 16

QUANTILES = (0.5, 0.9, 0.99, 0.999)
QUANTILE_SAMPLE_SIZE = 2000  # images per modality


class ScoreDistribution(NamedTuple):
    """The similarities between the calibration's queries and its images of one modality."""

    genuine_scores: np.ndarray  # all same-identity pairs
    impostor_scores: np.ndarray  # the highest of the different-identity pairs, in descending order
    impostor_identities: np.ndarray  # (len(impostor_scores), 2): the identity indices of each pair
    impostor_pair_count: int


class Calibration:
    """Computes and caches thresholds.

    Args:
        features: Features of identities that the model was not trained on, in both modalities.
    """

    def __init__(self, features: FeatureSet) -> None:
        self._indices = dict(zip(Modality, split_modalities(features.labels), strict=True))
        vectors = normalize_features(features, np.arange(len(features.features)))
        self._features = replace(features, features=vectors, similarity="dot")
        person_ids, self._identities = np.unique(features.labels.person_id, return_inverse=True)
        self.identity_count = len(person_ids)
        self._variances = {modality: self._compute_within_identity_variance(modality) for modality in Modality}
        self._get_distribution = lru_cache(maxsize=16)(self._compute_distribution)
        self._get_equivalent_similarities = lru_cache(maxsize=16)(self._compute_equivalent_similarities)
        self._get_cross_threshold = lru_cache(maxsize=16)(lambda rate: calibrate_threshold(features, rate))

    def compute_pair_threshold(self, modality: Modality, false_accepts: float, among: Modality) -> Threshold | None:
        """Return the threshold that accepts the fraction `false_accepts` of `modality`-`among` impostor pairs."""
        if among != modality:
            return self._get_cross_threshold(false_accepts)
        scores = self._get_distribution(modality, among, 1, false_accepts)
        return self._select_threshold(scores, math.floor(false_accepts * scores.impostor_pair_count))

    def compute_equivalent_similarities(
        self, query_features: np.ndarray, modality: Modality
    ) -> list[tuple[float, float]]:
        """Return pairs of a same-modality and a cross-modality similarity that equally many impostors exceed."""
        return self._get_equivalent_similarities(modality, self._estimate_independent_count(query_features, modality))

    def compute_search_threshold(
        self,
        query_features: np.ndarray,
        modality: Modality,
        gallery_size: int,
        fpir: float,
        among: Modality | None = None,
    ) -> Threshold | None:
        """Estimate the threshold that at most the fraction `fpir` of searches for an absent identity reach.

        Each pair is allowed a false accept rate of `fpir / gallery_size`. This union bound holds however the
        gallery's images are grouped into identities, which a gallery does not record.

        Args:
            query_features: The features of the query's images, of shape (image_count, width).
            modality: The query's modality.
            gallery_size: The number of tracklets and single images searched.
            fpir: The false positive identification rate, in (0, 1).
            among: The modality searched. If None, the other one.

        Returns:
            The threshold for the mean similarity over the query's images, or None if the calibration is too small.
        """
        among = Modality(1 - modality) if among is None else among
        image_count = self._estimate_independent_count(query_features, modality)
        scores = self._get_distribution(modality, among, image_count, fpir)
        pair_count = scores.impostor_pair_count
        pair_rate = fpir / gallery_size
        allowed_count = math.floor(pair_rate * pair_count)
        # Images of one identity are correlated, so the sample size is counted in identities.
        sample_size = _count_effective_identities(scores.impostor_identities[:allowed_count])
        if allowed_count < MIN_FALSE_ACCEPTS or sample_size < MIN_EFFECTIVE_IDENTITY_COUNT:
            # Reserve the rate of one more pair of identities that is accepted entirely (conformal risk control).
            count = min(_count_effective_identities(self._identities[indices]) for indices in self._indices.values())
            allowed_count = math.floor((pair_rate - 1 / (count * (count - 1) / 2 + 1)) * pair_count)
        return self._select_threshold(scores, allowed_count)

    def _select_threshold(self, scores: ScoreDistribution, allowed_count: int) -> Threshold | None:
        pair_count = scores.impostor_pair_count
        if allowed_count < 0 or not pair_count or not scores.genuine_scores.size:
            return None
        return select_threshold(
            scores.genuine_scores, scores.impostor_scores, allowed_count, pair_count, self.identity_count
        )

    def _estimate_independent_count(self, query_features: np.ndarray, modality: Modality) -> int:
        """Return the number of independent images whose mean is as noisy as this query's mean.

        Averaging removes only the variance among the query's images, so near-duplicate frames count as one image.
        """
        identity_variance = self._variances[modality]
        if identity_variance == 0:
            return 1
        remaining_fraction = 1 - float(query_features.var(axis=0).sum()) / identity_variance
        return round(1 / max(remaining_fraction, 1 / len(query_features)))

    def _compute_within_identity_variance(self, modality: Modality) -> float:
        groups = self._group_by_identity(modality)
        squared_error = sum(len(group) * float(self._features.features[group].var(axis=0).sum()) for group in groups)
        return squared_error / max(1, len(self._indices[modality]) - len(groups))

    def _group_by_identity(self, modality: Modality) -> list[np.ndarray]:
        indices = self._indices[modality]
        return np.split(indices, np.flatnonzero(np.diff(self._identities[indices])) + 1)

    def _average_queries(self, modality: Modality, image_count: int) -> np.ndarray:
        """Replace each feature of `modality` by the mean of up to `image_count` random images of its identity."""
        vectors = self._features.features.copy()
        rng = np.random.default_rng(0)
        for group in self._group_by_identity(modality):
            indices = rng.permutation(group)
            originals = vectors[indices]
            window_size = min(image_count, len(indices))
            vectors[indices] = sum(np.roll(originals, shift, axis=0) for shift in range(window_size)) / window_size
        return vectors

    def _compute_equivalent_similarities(self, modality: Modality, image_count: int) -> list[tuple[float, float]]:
        rng = np.random.default_rng(0)
        samples = {key: rng.permutation(indices)[:QUANTILE_SAMPLE_SIZE] for key, indices in self._indices.items()}
        queries = self._average_queries(modality, image_count)[samples[modality]]
        quantiles = []
        for among in (modality, Modality(1 - modality)):
            is_impostor = self._identities[samples[modality], None] != self._identities[samples[among]]
            scores = (queries @ self._features.features[samples[among]].T)[is_impostor]
            if not scores.size:
                raise UserError(f"--among all needs a calibration with {modality} images of at least two identities.")
            quantiles.append(np.quantile(scores, QUANTILES).tolist())
        # A quantile beyond which only a few identities lie describes those look-alikes, not the model.
        pair_count = self.identity_count * (self.identity_count - 1) / 2
        return [
            (same, cross)
            for quantile, same, cross in zip(QUANTILES, *quantiles, strict=True)
            if quantile == QUANTILES[0] or (1 - quantile) * pair_count >= MIN_FALSE_ACCEPTS
        ]

    def _compute_distribution(
        self, modality: Modality, among: Modality, image_count: int, fpir: float
    ) -> ScoreDistribution:
        """Keep the top fraction `fpir` of the impostor scores, which serves every gallery size."""
        query_indices, gallery_indices = self._indices[modality], self._indices[among]
        gallery_identities = self._identities[gallery_indices]
        keep_count = math.floor(fpir * len(query_indices) * len(gallery_indices)) + 1
        genuine, candidates = [], []
        candidate_count = 0
        lowest_kept = -np.inf
        queries = self._average_queries(modality, image_count)[query_indices]
        vectors = np.concatenate([queries, self._features.features[gallery_indices]])
        pairs = FeatureSet(vectors, self._features.labels[np.r_[query_indices, gallery_indices]], "dot")
        for chunks in iterate_similarity_chunks(pairs, *np.split(np.arange(len(vectors)), [len(queries)])):
            for chunk_indices, similarities in chunks:
                query_identities = self._identities[query_indices[chunk_indices]]
                is_genuine = query_identities[:, None] == gallery_identities
                genuine.append(similarities[is_genuine])
                rows, columns = np.nonzero((similarities > lowest_kept) & ~is_genuine)
                identities = np.stack([query_identities[rows], gallery_identities[columns]], axis=1)
                candidates.append((similarities[rows, columns], identities))
                candidate_count += len(rows)
                if candidate_count > 2 * keep_count:
                    candidates = [_select_highest(candidates, keep_count)]
                    candidate_count = keep_count
                    lowest_kept = candidates[0][0][-1]
        genuine_scores = np.concatenate(genuine)
        impostor_pair_count = len(query_indices) * len(gallery_indices) - len(genuine_scores)
        return ScoreDistribution(genuine_scores, *_select_highest(candidates, keep_count), impostor_pair_count)


def _select_highest(chunks: list[tuple[np.ndarray, np.ndarray]], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Merge chunks of (scores, identity pairs) and return the `count` highest, in descending order."""
    scores, identities = map(np.concatenate, zip(*chunks, strict=True))
    order = np.argsort(-scores)[:count]
    return scores[order], identities[order]


def _count_effective_identities(identities: np.ndarray) -> float:
    """Return Kish's effective sample size, weighting each identity index by its number of occurrences."""
    weights = np.bincount(identities.ravel()).astype(np.float64)
    return float(weights.sum() ** 2 / max(1, (weights**2).sum()))
