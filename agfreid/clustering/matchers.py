"""Matching visible clusters with infrared clusters."""

from typing import Protocol

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from agfreid.clustering.clusters import Clusters
from agfreid.registry import MATCHERS

BLOCK_PAIRS = 2**24


class Matcher(Protocol):
    def __call__(self, visible: Clusters, infrared: Clusters) -> tuple[Tensor, Tensor]:
        """Return each visible cluster's infrared partner and each infrared cluster's visible partner, or -1."""


@MATCHERS.register_module()
class MutualMatcher:
    """Matches two clusters if each is the other's nearest centroid, and they are more similar than chance explains.

    About half of all unrelated clusters have a mutual nearest neighbor, and training would make those pairs look
    certain. As in `ReciprocalMerging`, the median of each cluster's most negative cosine estimates chance.

    Args:
        margin: A match needs a cosine above `margin` times that estimate.
    """

    MIN_CLUSTERS = 5  # per modality; centering makes fewer clusters align with any others
    # Whitening a small dataset shrinks its negative cosines. A large estimate is accurate, and needs less margin.
    SUFFICIENT_COSINE = 0.2
    SUFFICIENT_MARGIN = 1.25

    def __init__(self, margin: float = 2.5) -> None:
        if not margin >= 0:
            raise ValueError(f"`margin` must not be negative; got {margin}")
        self.margin = margin

    def __call__(self, visible: Clusters, infrared: Clusters) -> tuple[Tensor, Tensor]:
        centroids = visible.compute_centroids(), infrared.compute_centroids()
        forward, cosines, visible_minima = _find_extremes(*centroids)
        backward, _, infrared_minima = _find_extremes(*reversed(centroids))
        chance = max(0.0, -float(torch.cat([visible_minima, infrared_minima]).median()))
        threshold = min(self.margin * chance, max(self.SUFFICIENT_COSINE, self.SUFFICIENT_MARGIN * chance))
        is_reliable = (cosines > threshold) & (min(map(len, centroids)) >= self.MIN_CLUSTERS)
        forward = forward.where(is_reliable & (backward[forward] == torch.arange(len(forward))), -1)
        return forward, backward.where(forward[backward] == torch.arange(len(backward)), -1)


def _find_extremes(queries: Tensor, references: Tensor) -> list[Tensor]:
    """Return each query's nearest reference, its largest dot product, and its smallest."""
    extremes = []
    for block in queries.split(max(1, BLOCK_PAIRS // len(references))):
        products = block @ references.T
        extremes.append((products.argmax(1), products.amax(1), products.amin(1)))
    return [torch.cat(parts).cpu() for parts in zip(*extremes, strict=True)]


@MATCHERS.register_module()
class ProgressiveMatcher:
    """PGM's matching: a linear assignment, repeated for the larger side's unmatched clusters until none is left.

    Only the first assignment is two-way.
    """

    def __call__(self, visible: Clusters, infrared: Clusters) -> tuple[Tensor, Tensor]:
        costs = (-visible.compute_centroids() @ infrared.compute_centroids().T).exp().cpu().numpy()
        if len(costs) >= costs.shape[1]:
            return _assign_repeatedly(costs)
        return _assign_repeatedly(costs.T)[::-1]


def _assign_repeatedly(costs: np.ndarray) -> tuple[Tensor, Tensor]:
    """`costs` has at least as many rows as columns."""
    row_partners, column_partners = (np.full(count, -1) for count in costs.shape)
    rows, columns = linear_sum_assignment(costs)
    row_partners[rows] = columns
    column_partners[columns] = rows
    while (unmatched := np.flatnonzero(row_partners < 0)).size:
        rows, columns = linear_sum_assignment(costs[unmatched])
        row_partners[unmatched[rows]] = columns
    return torch.from_numpy(row_partners), torch.from_numpy(column_partners)


@MATCHERS.register_module()
class PairCountMatcher:
    """ADCA's matching: greedy and one to one, by the number of similar image pairs, then by the most similar pair.

    Args:
        threshold: The smallest dot product of a pair that counts.
    """

    def __init__(self, threshold: float = 0.5) -> None:
        if not -1 <= threshold < 1:
            raise ValueError(f"`threshold` must be in [-1, 1); got {threshold}")
        self.threshold = threshold

    def __call__(self, visible: Clusters, infrared: Clusters) -> tuple[Tensor, Tensor]:
        counts, maxima = self._count_pairs(visible, infrared)
        visible_partners, infrared_partners = ([-1] * count for count in counts.shape)
        rows, columns = counts.nonzero()
        order = np.lexsort((-maxima[rows, columns], -counts[rows, columns]))
        for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
            if visible_partners[row] < 0 and infrared_partners[column] < 0:
                visible_partners[row] = column
                infrared_partners[column] = row
        return torch.tensor(visible_partners), torch.tensor(infrared_partners)

    def _count_pairs(self, visible: Clusters, infrared: Clusters) -> tuple[np.ndarray, np.ndarray]:
        """Return two (visible clusters, infrared clusters) arrays: the pair counts, and the largest dot products."""
        sorted_labels, order = infrared.labels.sort()
        references = infrared.features[order[sorted_labels >= 0]]
        starts = np.unique(sorted_labels[sorted_labels >= 0], return_index=True)[1]
        shape = (int(visible.labels.max()) + 1, len(starts))
        counts, maxima = np.zeros(shape, np.int64), np.full(shape, -np.inf, np.float32)
        for rows in (visible.labels >= 0).nonzero()[:, 0].split(max(1, BLOCK_PAIRS // len(references))):
            products, labels = (visible.features[rows] @ references.T).cpu().numpy(), visible.labels[rows].numpy()
            np.add.at(counts, labels, np.add.reduceat(products >= self.threshold, starts, axis=1, dtype=np.int32))
            np.maximum.at(maxima, labels, np.maximum.reduceat(products, starts, axis=1))
        return counts, maxima
