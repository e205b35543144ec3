"""The clusters of one modality, and the pseudo-labels of a training set."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional as F

from agfreid.structures.modality import Modality

MIN_CLUSTERS = 2  # per modality; the loss contrasts a cluster with the others


class Clusters(NamedTuple):
    """The images of one modality.

    Attributes:
        features: (n, width) float32.
        labels: (n,) cluster indices from 0 without gaps, or -1 for an outlier.
    """

    features: Tensor
    labels: Tensor

    def compute_centroids(self) -> Tensor:
        """Return the (clusters, width) L2-normalized cluster means."""
        return F.normalize(compute_means(self.features, self.labels))


class PseudoLabels(NamedTuple):
    """The clusters of both modalities, visible ones first. All tensors are on the host.

    Attributes:
        labels: (images,) cluster indices, or -1 for an outlier.
        modalities: (clusters,) `Modality` values.
        partners: (clusters,) the matched cluster of the other modality, or -1.
    """

    labels: Tensor
    modalities: Tensor
    partners: Tensor

    def count_clusters(self, modality: Modality) -> int:
        return int((self.modalities == modality).sum())

    def merge_partners(self) -> Tensor:
        """Return `labels`, with one label for two clusters that are each other's partner."""
        indices = torch.arange(len(self.partners))
        is_mutual = (self.partners >= 0) & (self.partners[self.partners] == indices)
        merged = torch.where(is_mutual, indices.minimum(self.partners), indices)
        return renumber_labels(torch.cat([merged, torch.tensor([-1])])[self.labels])

    def summarize(self, image_modalities: Tensor) -> dict[str, float]:
        """Return each modality's cluster count, its percentage of outliers, and its percentage of matched clusters."""
        summary: dict[str, float] = {}
        for modality in Modality:
            summary[f"{modality}_clusters"] = self.count_clusters(modality)
            summary[f"{modality}_outliers"] = _compute_percentage(self.labels[image_modalities == modality] < 0)
            summary[f"{modality}_matched"] = _compute_percentage(self.partners[self.modalities == modality] >= 0)
        return summary


def _compute_percentage(flags: Tensor) -> float:
    return 100 * int(flags.sum()) / max(1, len(flags))


def compute_means(features: Tensor, labels: Tensor) -> Tensor:
    """Return the mean of the (n, width) `features` of each label from 0. Rows with label -1 are ignored."""
    values = labels.cpu().numpy()
    (rows,) = np.nonzero(values >= 0)
    counts = np.bincount(values[rows])
    # Unlike `index_add_` on a GPU, a sparse product on the host is deterministic.
    weights = csr_array((1 / counts[values[rows]], (values[rows], rows)), (len(counts), len(values)), np.float32)
    return torch.from_numpy(weights @ features.cpu().numpy()).to(features.device)


def renumber_labels(labels: Tensor) -> Tensor:
    """Number the non-negative labels from 0 without gaps, and keep -1."""
    return labels.unique(return_inverse=True)[1] - (labels < 0).any().long()
