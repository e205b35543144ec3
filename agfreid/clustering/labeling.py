"""From the features of a training set to its pseudo-labels."""

from typing import NamedTuple

import torch
from torch import Tensor

from agfreid.clustering.clusterers import Clusterer
from agfreid.clustering.clusters import Clusters, PseudoLabels, renumber_labels
from agfreid.clustering.matchers import Matcher
from agfreid.structures.modality import Modality
from agfreid.utils.errors import UserError


class TrainingFeatures(NamedTuple):
    """One row per image.

    Attributes:
        features: (n, width) float32, on the training device.
        modalities: (n,) `Modality` values, on the host.
        tracklets: (n,) tracklet indices from 0 without gaps, on the host. A loose image has its own.
    """

    features: Tensor
    modalities: Tensor
    tracklets: Tensor


def cluster_modalities(images: TrainingFeatures, clusterer: Clusterer) -> PseudoLabels:
    """Cluster each modality alone. No cluster has a partner yet."""
    labels = torch.full_like(images.tracklets, -1)
    modalities: list[int] = []
    for modality in Modality:
        rows = images.modalities == modality
        tracklets = renumber_labels(images.tracklets[rows])
        found = torch.as_tensor(clusterer(images.features[rows], tracklets)).cpu()
        if found.shape != tracklets.shape or found.is_floating_point():
            raise UserError(
                f"{type(clusterer).__name__} must return {len(tracklets)} integers, one per image; got {found.dtype} "
                f"of shape {tuple(found.shape)}."
            )
        found = renumber_labels(_vote_within_tracklets(found.long().clamp(min=-1), tracklets))
        labels[rows] = torch.where(found >= 0, found + len(modalities), -1)
        modalities += [modality] * (int(found.max()) + 1)
    return PseudoLabels(labels, torch.tensor(modalities, dtype=torch.long), torch.full((len(modalities),), -1))


def _vote_within_tracklets(labels: Tensor, tracklets: Tensor) -> Tensor:
    """Give each image its tracklet's most frequent label. -1 wins only if all of the tracklet's images have it."""
    base = int(labels.max()) + 2
    keys, counts = (tracklets * base + labels + 1).unique(return_counts=True)
    votes = counts * (keys % base > 0) * base + keys % base
    winners = torch.zeros(int(tracklets.max()) + 1, dtype=torch.long).scatter_reduce(0, keys // base, votes, "amax")
    return (winners % base - 1)[tracklets]


def match_modalities(images: TrainingFeatures, clusters: PseudoLabels, matcher: Matcher) -> PseudoLabels:
    """Return `clusters` with the partners that `matcher` finds. Both modalities must have clusters."""
    masks = [images.modalities == modality for modality in Modality]
    found = matcher(*(Clusters(images.features[rows], renumber_labels(clusters.labels[rows])) for rows in masks))
    visible_partners, infrared_partners = (torch.as_tensor(partners).cpu().long() for partners in found)
    counts = [clusters.count_clusters(modality) for modality in Modality]
    for partners, count, other_count in zip((visible_partners, infrared_partners), counts, counts[::-1], strict=True):
        if partners.shape != (count,) or not -1 <= partners.min() <= partners.max() < other_count:
            raise UserError(
                f"{type(matcher).__name__} must return a partner for each of {counts[0]} visible and {counts[1]} "
                "infrared clusters: an index into the other modality's clusters, or -1."
            )
    visible_partners = torch.where(visible_partners >= 0, visible_partners + counts[0], -1)
    return clusters._replace(partners=torch.cat([visible_partners, infrared_partners]))
