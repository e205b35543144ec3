"""Clustering the images of one modality."""

from typing import Protocol

import numpy as np
import torch
from scipy.sparse import csr_array
from sklearn.cluster import DBSCAN
from sklearn.neighbors import sort_graph_by_row_values
from torch import Tensor
from torch.nn import functional as F

from agfreid.clustering.clusters import compute_means, renumber_labels
from agfreid.clustering.jaccard import MAX_NEIGHBORS, encode_sets, expand_reciprocal_sets, find_close_pairs
from agfreid.clustering.neighbors import find_nearest_neighbors, iterate_similarity_blocks
from agfreid.config.building import validate_integer
from agfreid.registry import CLUSTERERS

GATHER_ELEMENTS = 2**20


class Clusterer(Protocol):
    """It may define `too_few_clusters_hint`, the sentence that tells a user which of its settings to change."""

    def __call__(self, features: Tensor, tracklets: Tensor) -> Tensor:
        """Return an integer label per image, or -1 for an outlier. Each tracklet then takes its most frequent label.

        Args:
            features: (n, width) float32, of about unit length, on the training device.
            tracklets: (n,) tracklet indices from 0 without gaps, on the host. A loose image has its own.
        """


@CLUSTERERS.register_module()
class JaccardDBSCAN:
    """DBSCAN on the Jaccard distance of k-reciprocal neighbor sets.

    Args:
        eps: The largest distance between neighbors, in (0, 1).
        min_samples: The neighbors, itself included, that make an image a core point.
        k1: The nearest neighbors, itself included, that are tested for reciprocity.
        k2: The nearest neighbors, itself included, in local query expansion.
    """

    def __init__(self, eps: float = 0.6, min_samples: int = 4, k1: int = 30, k2: int = 6) -> None:
        for name, value in {"min_samples": min_samples, "k1": k1, "k2": k2}.items():
            validate_integer(f"model.clusterer.{name}", value)
        if not 0 < eps < 1:
            raise ValueError(f"`eps` must be in (0, 1); got {eps}")
        if not k2 <= k1 <= MAX_NEIGHBORS:
            raise ValueError(f"it needs k2 <= k1 <= {MAX_NEIGHBORS}; got {k2=} and {k1=}")
        self.eps = eps
        self.min_samples = min_samples
        self.k1 = k1
        self.k2 = k2
        self.too_few_clusters_hint = (
            f"Set `model.clusterer.k1` ({k1}) to at most the images per person and modality. Lower "
            f"`model.clusterer.eps` ({eps}) if there are few outliers, and raise it if there are many. "
            "vit_quick_unlabeled needs neither setting."
        )

    def compute_distances(self, features: Tensor) -> csr_array:
        """Return the Jaccard distances of at most `eps` between the rows of `features`, with explicit zeros."""
        neighbors = find_nearest_neighbors(features, self.k1).cpu().numpy()
        members = expand_reciprocal_sets(neighbors, round(self.k1 / 2) + 1).tocoo()
        weights = np.exp(2 * _compute_dot_products(features, members.row, members.col) - 2)
        return find_close_pairs(encode_sets(members.row, members.col, weights, neighbors[:, : self.k2]), self.eps)

    def __call__(self, features: Tensor, tracklets: Tensor) -> Tensor:
        distances = sort_graph_by_row_values(self.compute_distances(features), warn_when_not_sorted=False)
        dbscan = DBSCAN(self.eps, min_samples=self.min_samples, metric="precomputed")
        return torch.from_numpy(dbscan.fit_predict(distances))


def _compute_dot_products(features: Tensor, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    pairs = torch.from_numpy(np.stack([rows, columns])).to(features.device)
    products = features.new_empty(len(rows))
    chunk_size = max(1, GATHER_ELEMENTS // features.shape[1])
    for (first, second), out in zip(pairs.split(chunk_size, dim=1), products.split(chunk_size), strict=True):
        torch.sum(features.index_select(0, first).mul_(features.index_select(0, second)), dim=1, out=out)
    return products.cpu().numpy()


@CLUSTERERS.register_module()
class ReciprocalMerging:
    """Starts from the tracklets, and repeatedly merges clusters that are each other's nearest neighbor.

    The threshold follows the data. The cosines of unrelated, centered features are about symmetric around 0, so a
    cluster's most negative cosine estimates the largest that it reaches by chance among this many clusters.
    A single image that is never merged is an outlier.

    Args:
        margin: A pair merges if its cosine exceeds `margin` times the median of those estimates.
    """

    MAX_THRESHOLD = 0.8  # a few clusters are far from symmetric: two have a cosine of -1
    MIN_MERGED_FRACTION = 0.002  # each round costs a similarity matrix

    def __init__(self, margin: float = 1.75) -> None:
        if not margin > 0:
            raise ValueError(f"`margin` must be positive; got {margin}")
        self.margin = margin
        self.too_few_clusters_hint = (
            f"Add images of more people, each seen several times. Lower `model.clusterer.margin` ({margin}) if there "
            "are many outliers, and raise it if there are few."
        )

    def __call__(self, features: Tensor, tracklets: Tensor) -> Tensor:
        features = features - features.mean(0)
        labels = tracklets
        while True:
            merged = self._merge_pairs(F.normalize(compute_means(features, labels)))
            labels = merged[labels]
            if len(merged) - int(merged.max()) - 1 <= self.MIN_MERGED_FRACTION * len(merged):
                return labels.where(labels.bincount()[labels] > 1, -1)

    def _merge_pairs(self, centroids: Tensor) -> Tensor:
        """Return the new index of each cluster."""
        minima = centroids.new_zeros(len(centroids))
        maxima = torch.full_like(minima, -torch.inf)
        nearest = torch.zeros_like(minima, dtype=torch.long)
        for rows, columns, cosines in iterate_similarity_blocks(centroids):
            minima[rows] = minima[rows].minimum(cosines.amin(1))
            if rows == columns:
                cosines.fill_diagonal_(-torch.inf)
            values, indices = cosines.max(1)
            nearest[rows] = torch.where(values > maxima[rows], indices + columns.start, nearest[rows])
            maxima[rows] = maxima[rows].maximum(values)
        threshold = min(-self.margin * float(minima.median()), self.MAX_THRESHOLD)
        indices = torch.arange(len(centroids), device=centroids.device)
        is_merged = (nearest[nearest] == indices) & (maxima > threshold)
        return renumber_labels(indices.minimum(nearest).where(is_merged, indices).cpu())
