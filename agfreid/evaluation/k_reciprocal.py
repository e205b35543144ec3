"""k-reciprocal re-ranking (Zhong et al., CVPR 2017), implemented with sparse matrices."""

import numpy as np

from agfreid.clustering.jaccard import (
    MAX_NEIGHBORS,
    convert_to_jaccard,
    encode_sets,
    expand_reciprocal_sets,
    sum_minima,
)
from agfreid.config.building import validate_integer
from agfreid.evaluation.protocols.base import sort_indices
from agfreid.evaluation.ranking import argsort_distances
from agfreid.evaluation.reranking import DistanceFunction, Reranker
from agfreid.evaluation.similarity import (
    CHUNK_PAIRS,
    find_duplicates,
    invert_indices,
    make_row_slices,
    normalize_features,
)
from agfreid.registry import RERANKERS
from agfreid.structures.features import FeatureSet
from agfreid.utils.errors import UserError


@RERANKERS.register_module()
class KReciprocal(Reranker):
    """Combines the Jaccard distance of k-reciprocal neighbor sets with the squared Euclidean distance.

    Args:
        k1: The number of nearest neighbors that are tested for reciprocity.
        k2: The number of nearest neighbors, including the image itself, in local query expansion.
        lambda_value: The weight of the Euclidean term, in [0, 1].
    """

    thread_safe = True
    max_images = 20_000  # their distance matrix takes 1.6 GB

    def __init__(self, k1: int = 20, k2: int = 6, lambda_value: float = 0.3) -> None:
        for name, value in {"k1": k1, "k2": k2}.items():
            validate_integer(f"evaluator.rerank.{name}", value)
            if value > MAX_NEIGHBORS:
                raise UserError(f"'evaluator.rerank.{name}' must be at most {MAX_NEIGHBORS}; got {value}.")
        if not isinstance(lambda_value, int | float) or not 0 <= lambda_value <= 1:
            raise UserError(f"'evaluator.rerank.lambda_value' must be a number in [0, 1]; got {lambda_value!r}.")
        self.k1 = k1
        self.k2 = k2
        self.lambda_value = lambda_value

    def compute_distances(self, query_features: np.ndarray, gallery_features: np.ndarray) -> np.ndarray:
        vectors = np.concatenate([query_features, gallery_features], dtype=np.float32)
        query_indices, gallery_indices = np.split(np.arange(len(vectors)), [len(query_features)])
        return self._rerank(_compute_squared_distances(vectors), query_indices, gallery_indices)

    def make_distance_function(self, features: FeatureSet) -> DistanceFunction:
        if type(self).compute_distances is not KReciprocal.compute_distances:
            return super().make_distance_function(features)
        # All galleries share one Euclidean distance matrix. Sorting makes its rounding independent of the input order.
        indices = sort_indices(features.labels, np.arange(len(features.features)))
        positions = invert_indices(indices)
        distances = _compute_squared_distances(normalize_features(features, indices))
        return lambda queries, gallery: self._rerank(distances, positions[queries], positions[gallery])

    def _rerank(self, distances: np.ndarray, query_indices: np.ndarray, gallery_indices: np.ndarray) -> np.ndarray:
        """Both index arrays refer to `distances`; only their images are used as neighbors."""
        indices = np.concatenate([query_indices, gallery_indices])
        neighbors, max_distances = _find_neighbors(distances, indices, max(self.k1 + 1, self.k2))

        members = expand_reciprocal_sets(neighbors[:, : self.k1 + 1], round(self.k1 / 2) + 1).tocoo()
        weights = np.exp(-distances[indices[members.row], indices[members.col]] / max_distances[members.row])
        encodings = encode_sets(members.row, members.col, weights, neighbors[:, : self.k2])

        inverted_index = encodings[len(query_indices) :].T.tocsr()
        reranked = np.empty((len(query_indices), len(gallery_indices)), np.float32)
        for chunk in make_row_slices(len(query_indices), len(gallery_indices), CHUNK_PAIRS):
            rows = np.arange(len(query_indices))[chunk]
            jaccard = convert_to_jaccard(sum_minima(encodings[rows], inverted_index).toarray())
            euclidean = distances[query_indices[rows]].take(gallery_indices, axis=1) / max_distances[rows, None]
            reranked[chunk] = (1 - self.lambda_value) * jaccard + self.lambda_value * euclidean
        return reranked


def _compute_squared_distances(vectors: np.ndarray) -> np.ndarray:
    """The diagonal is slightly negative, so that an image ranks itself before its duplicates."""
    distances = vectors @ vectors.T
    squared_norms = distances.diagonal().copy()
    distances *= -2
    distances += squared_norms
    distances += squared_norms[:, None]
    np.maximum(distances, 0, out=distances)
    duplicates, originals = find_duplicates(vectors)
    distances[:, duplicates] = distances[:, originals]
    np.fill_diagonal(distances, -np.finfo(np.float32).tiny)
    return distances


def _find_neighbors(distances: np.ndarray, indices: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each image's `count` nearest neighbors, starting with itself, and its maximum distance."""
    neighbors = []
    max_distances = []
    for chunk in make_row_slices(len(indices), len(distances), CHUNK_PAIRS):
        chunk_distances = distances[indices[chunk]].take(indices, axis=1)
        neighbors.append(argsort_distances(chunk_distances, count))
        max_distances.append(chunk_distances.max(axis=1, initial=np.finfo(np.float32).tiny))
    return np.concatenate(neighbors), np.concatenate(max_distances)
