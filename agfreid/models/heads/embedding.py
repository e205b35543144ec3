"""Heads without a classifier, for training without identity labels."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from agfreid.clustering.clusters import compute_means
from agfreid.config.building import validate_integer
from agfreid.models.heads.bn_neck import BNNeckHead
from agfreid.registry import HEADS
from agfreid.structures.batch import Targets
from agfreid.structures.modality import Modality


@HEADS.register_module()
class EmbeddingHead(BNNeckHead):
    """`BNNeckHead` without its classifier. Its features are the neck's output, and its logits have no columns."""

    def __init__(
        self, channels: int, num_classes: int, power: float = 1, parts: int = 1, scale_std: float = 0.0
    ) -> None:
        super().__init__(channels, 1, power, parts, scale_std)
        del self.classifier

    def forward(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        features = self.describe(maps)
        return features, features[:, :0]


@HEADS.register_module()
class WhiteningHead(nn.Module):
    """Average-pooled stripes, minus their modality's mean, times a projection. Both are fitted in closed form.

    The projection whitens the variation within a cluster, which is what pose, camera and modality cause.

    Args:
        parts: The number of horizontal stripes.
        width: The number of principal components that are kept.
        shrinkage: Added to each variance before whitening, as a fraction of the mean variance.
    """

    training_only_arguments = ("shrinkage",)
    means: Tensor  # (modalities, channels * parts)
    projection: Tensor  # (channels * parts, width)

    def __init__(
        self, channels: int, num_classes: int, parts: int = 6, width: int = 512, shrinkage: float = 0.3
    ) -> None:
        super().__init__()
        validate_integer("model.head.parts", parts)
        validate_integer("model.head.width", width)
        if not shrinkage > 0:
            raise ValueError(f"`shrinkage` must be positive; got {shrinkage}")
        self.parts = parts
        self.shrinkage = shrinkage
        self.feature_width = min(width, channels * parts)
        self.register_buffer("means", torch.zeros(len(Modality), channels * parts))
        self.register_buffer("projection", torch.eye(channels * parts, self.feature_width))

    def pool(self, maps: Tensor) -> Tensor:
        """Map (n, channels, h, w) to (n, channels * parts) in float32."""
        if maps.shape[2] < self.parts:
            raise ValueError(f"`model.head.parts` is {self.parts}, but the feature map has {maps.shape[2]} rows")
        return torch.cat([stripe.float().mean((2, 3)) for stripe in maps.tensor_split(self.parts, dim=2)], dim=1)

    def forward(self, maps: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
        features = (self.pool(maps) - self.means[targets.infrared.long()]) @ self.projection
        return features, features[:, :0]

    def describe(self, maps: Tensor, modality: Modality) -> Tensor:
        return (self.pool(maps) - self.means[int(modality)]) @ self.projection

    def fit_components(self, pooled: Tensor, modalities: Tensor) -> Tensor:
        """Fit the means and the principal components of the standardized rows. Return their (n, width) scores."""
        self.means.copy_(compute_means(pooled, modalities))
        standardized = self.means[modalities].neg_().add_(pooled)
        deviations = standardized.std(0).clamp(min=1e-6)
        standardized /= deviations
        components = torch.svd_lowrank(standardized, min(self.feature_width, len(pooled)))[2]
        components = F.pad(components, (0, self.feature_width - components.shape[1]))
        self.projection.copy_(components / deviations[:, None])
        return standardized @ components

    def fit_whitening(self, scores: Tensor, labels: Tensor) -> Tensor:
        """Follow `fit_components`: whiten the variation within each label, except -1. Return (n, width) features."""
        residuals = (scores - compute_means(scores, labels)[labels])[labels >= 0]
        whitening = compute_whitening(residuals, self.shrinkage)
        self.projection.copy_(self.projection @ whitening)
        return scores @ whitening


def compute_whitening(rows: Tensor, shrinkage: float) -> Tensor:
    """Return the (width, width) matrix that whitens the centered (n, width) `rows`, up to a scale."""
    variances, directions = torch.linalg.eigh((rows.T @ rows).double())
    relative_variances = variances.clamp(min=0) / variances.mean().clamp(min=1e-30)
    return (directions / (relative_variances + shrinkage).sqrt()).float()
