"""Cluster memories: one feature per cluster, which the loss contrasts with and each batch updates."""

import math
import sys

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from agfreid.registry import MEMORIES
from agfreid.structures.modality import Modality


class ClusterMemory(nn.Module):
    """The clusters of both modalities. A subclass implements `compute_update`, with fixed shapes and no host read.

    The buffers have a fixed capacity, so that a CUDA graph stays valid when the clusters change. They are not in the
    state dict: only a checkpoint for resuming holds them.

    Args:
        capacity: The largest number of clusters. The toolbox supplies it.
        width: The length of a feature. The toolbox supplies it.
        momentum: The weight of a cluster's old feature in an update, in [0, 1].
        temperature: The divisor of the logits.
    """

    features: Tensor  # (capacity, width)
    modalities: Tensor  # (capacity,) `Modality` values; -1 for an unused row
    partners: Tensor  # (capacity,) the row of the other modality that a cluster is trained toward, or -1

    def __init__(self, capacity: int, width: int, momentum: float = 0.2, temperature: float = 0.05) -> None:
        super().__init__()
        if not (0 <= momentum <= 1 and temperature > 0):
            raise ValueError(f"it needs 0 <= momentum <= 1 and temperature > 0; got {momentum=} and {temperature=}")
        self.momentum = momentum
        self.temperature = temperature
        self.cluster_count = capacity
        # Unlike torch's, NumPy's zeros take no memory until they are written, which inference never does.
        self.register_buffer("features", torch.from_numpy(np.zeros((capacity, width), np.float32)), persistent=False)
        self.register_buffer("modalities", torch.full((capacity,), -1), persistent=False)
        self.register_buffer("partners", torch.full((capacity,), -1), persistent=False)

    def set_clusters(self, features: Tensor, modalities: Tensor, partners: Tensor) -> None:
        """Replace all clusters, in place. Each argument has one row per cluster."""
        self.cluster_count = len(features)
        self.modalities.fill_(-1)
        for buffer, values in ((self.features, features), (self.modalities, modalities), (self.partners, partners)):
            buffer[: len(values)] = values

    def get_clusters(self) -> list[Tensor]:
        """Return host copies of the arguments of `set_clusters`."""
        buffers = (self.features, self.modalities, self.partners)
        return [buffer[: self.cluster_count].to("cpu", copy=True) for buffer in buffers]

    def forward(self, features: Tensor, labels: Tensor, infrared: Tensor) -> Tensor:
        """Return the (n,) cross-entropies of (n, width) unit `features` over the clusters of one modality each.

        Args:
            labels: (n,) rows of the memory. The loss is 0 where the label is -1.
            infrared: (n,) bool, the modality of each label's cluster.
        """
        rows = slice(self.cluster_count if features.is_cpu else None)  # a CPU needs no fixed shapes
        is_candidate = self.modalities[rows] == torch.where(infrared, Modality.INFRARED, Modality.VISIBLE)[:, None]
        logits = (features @ self.features[rows].T / self.temperature).where(is_candidate, -1e4)
        return F.cross_entropy(logits, labels, ignore_index=-1, reduction="none")

    @torch.no_grad()
    def update(self, features: Tensor, labels: Tensor) -> None:
        """Move each label's row toward its (n, width) unit features. Label -1 and non-finite features are skipped."""
        is_valid = (labels >= 0) & features.isfinite().all(1)
        rows = labels.clamp(min=0)
        members = (rows[:, None] == rows) & is_valid
        old = self.features[rows]
        new = self.compute_update(old, features.nan_to_num(0, 0, 0), members).where(members.any(1, keepdim=True), old)
        self.features.index_copy_(0, rows, new)  # equal rows get equal values

    def compute_update(self, memory: Tensor, features: Tensor, members: Tensor) -> Tensor:
        """Return the new (n, width) memory row of each image.

        Args:
            memory: (n, width), the current row of each image.
            features: (n, width) unit features.
            members: (n, n) bool; [i, j] is True if image j updates the row of image i.
        """
        raise NotImplementedError

    def blend(self, memory: Tensor, features: Tensor) -> Tensor:
        return F.normalize(features.lerp(memory, self.momentum))


@MEMORIES.register_module()
class SequentialMemory(ClusterMemory):
    """Updates a cluster with each of its images in batch order."""

    def compute_update(self, memory: Tensor, features: Tensor, members: Tensor) -> Tensor:
        later_counts = members.flip(1).cumsum(1).flip(1) - 1
        for age in reversed(range(min(len(features), self._count_effective_updates()))):
            has_source, sources = (members & (later_counts == age)).max(1)
            memory = self.blend(memory, features[sources]).where(has_source[:, None], memory)
        return memory

    def _count_effective_updates(self) -> int:
        """Return the number of updates after which earlier ones have no effect in float32."""
        if not 0 < self.momentum < 1 / 3:
            return sys.maxsize if self.momentum else 1
        # An update shrinks the difference between two unit rows by at least momentum / (1 - 2 momentum).
        return math.ceil(math.log(1e-8, self.momentum / (1 - 2 * self.momentum)))


@MEMORIES.register_module()
class HardMemory(ClusterMemory):
    """Updates a cluster once per batch, with its least similar image."""

    def compute_update(self, memory: Tensor, features: Tensor, members: Tensor) -> Tensor:
        similarities = (memory * features).sum(1).where(members, torch.inf)
        return self.blend(memory, features[similarities.argmin(1)])
