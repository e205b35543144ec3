"""Training without identity labels: cluster each modality, match the clusters, and contrast with a memory of them."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from agfreid.clustering.clusters import Clusters, PseudoLabels
from agfreid.clustering.labeling import TrainingFeatures
from agfreid.config.building import build, validate_integer
from agfreid.models.compile_regions import CompileRegions
from agfreid.models.heads.embedding import WhiteningHead, compute_whitening
from agfreid.models.losses import LossDict
from agfreid.models.memories import ClusterMemory
from agfreid.models.methods.base import Config, Optimizers
from agfreid.models.methods.baseline import Baseline
from agfreid.registry import CLUSTERERS, MATCHERS, MEMORIES, MODELS
from agfreid.structures.batch import Batch
from agfreid.structures.modality import Modality


class ClusterContrast(Baseline):
    """The base of the methods that never see an identity label. Before the first epoch and after each, the engine:

    1. extracts the training images' features with `embed_for_clustering`, and passes them to `prepare_clustering`,
    2. clusters each modality with `clusterer`, and before an epoch of the phase "cross" matches them with `matcher`,
    3. calls `start_epoch`, and relabels the training images with their clusters.

    Args:
        clusterer: A config of the CLUSTERERS registry.
        matcher: A config of the MATCHERS registry.
        memory: A config of the MEMORIES registry.
        cross_memory: The memory of the phase "cross", if it differs.
        cross_weight: The weight of the loss toward a cluster's partner.
        images_per_tracklet: The most images of one tracklet whose features are extracted for clustering.
        num_samples: The number of training images. The toolbox supplies it.

    The other arguments are those of `Baseline`.
    """

    training_only_arguments = (  # type: ignore[assignment]
        *("clusterer", "matcher", "memory", "cross_memory", "cross_weight", "images_per_tracklet"),
    )
    phases: ClassVar = {"intra": ("reid",), "cross": ("cross",)}
    unpaired_batches: ClassVar[tuple[str, ...]] = ("reid", "cross")

    def __init__(
        self,
        num_classes: int,
        backbone: Config,
        head: Config,
        clusterer: Config,
        matcher: Config,
        memory: Config,
        cross_memory: Config | None = None,
        cross_weight: float = 0.0,
        images_per_tracklet: int = 16,
        two_stems: bool = False,
        non_local: Sequence[int] = (),
        grey: bool = False,
        mirror: bool = False,
        num_samples: int = 1,
    ) -> None:
        super().__init__(num_classes, backbone, head, {}, two_stems, non_local, grey, mirror)
        validate_integer("model.images_per_tracklet", images_per_tracklet)
        if not cross_weight >= 0:
            raise ValueError(f"`cross_weight` must not be negative; got {cross_weight}")
        self.clusterer = build(CLUSTERERS, "model.clusterer", clusterer)
        self.matcher = build(MATCHERS, "model.matcher", matcher)
        sizes = {"capacity": num_samples, "width": getattr(self.head, "feature_width", self.backbone.channels[-1])}
        self.memory: ClusterMemory = build(MEMORIES, "model.memory", memory, **sizes)
        self.cross_memory = build(MEMORIES, "model.cross_memory", cross_memory, **sizes) if cross_memory else None
        self.cross_weight = cross_weight
        self.images_per_tracklet = images_per_tracklet

    def get_memory(self, phase: str) -> ClusterMemory:
        return self.cross_memory if phase == "cross" and self.cross_memory else self.memory

    def get_compile_regions(self) -> CompileRegions:
        return self.trunk, self.head

    def embed_for_clustering(self, images: Tensor, modality: Modality) -> Tensor:
        """Return (n, width) features. With `mirror`, the mean of two unit features is not normalized again."""
        with self.autocast():
            views = (images, images.flip(3)) if self.mirror else (images,)
            return torch.stack([F.normalize(self.describe(view, modality).float()) for view in views]).mean(0)

    def prepare_clustering(self, images: TrainingFeatures) -> tuple[Tensor, Tensor]:
        """Return two (n, width) tensors: the features to cluster and match, and those that `start_epoch` gets."""
        return images.features, images.features

    def start_epoch(self, features: Tensor, clusters: PseudoLabels, phase: str, phase_epoch: int) -> None:
        """Fill the memory for an epoch. `phase_epoch` counts from the start of `phase`."""
        centroids = Clusters(features, clusters.labels).compute_centroids()
        self.get_memory(phase).set_clusters(centroids, clusters.modalities, clusters.partners)

    def intra_step(self, optimizers: Optimizers, reid: Batch) -> LossDict:
        return self.contrast_with_memory(optimizers, reid, self.memory, cross_weight=0)

    def cross_step(self, optimizers: Optimizers, cross: Batch) -> LossDict:
        return self.contrast_with_memory(optimizers, cross, self.get_memory("cross"), self.cross_weight)

    def contrast_with_memory(
        self, optimizers: Optimizers, batch: Batch, memory: ClusterMemory, cross_weight: float
    ) -> LossDict:
        """Make one update of the weights, and then of the memory."""
        maps = self.trunk({Modality.VISIBLE: self.preprocess(batch.rgb), Modality.INFRARED: self.preprocess(batch.ir)})
        targets = batch.get_targets()
        with self.autocast(enabled=False):
            features = F.normalize(self.compute_embeddings(maps.float(), targets).features)
            losses = memory(features, targets.labels, targets.infrared)
            terms = {"visible": losses[: len(batch.rgb)].mean(), "infrared": losses[len(batch.rgb) :].mean()}
            total = terms["visible"] + terms["infrared"]
            updated_rows = [targets.labels]
            if cross_weight:
                partners = memory.partners[targets.labels]
                matched_count = (partners >= 0).sum().clamp(min=1)
                terms["cross"] = memory(features, partners, ~targets.infrared).sum() / matched_count
                total = total + cross_weight * terms["cross"]
                updated_rows.insert(0, partners)  # the order of the releases' backward pass
            self.backward(total)
            self.update(optimizers, terms)
            features = optimizers.gather(features.detach())  # all processes keep the same memory
            for rows in updated_rows:
                memory.update(features, optimizers.gather(rows))
        return terms

    def prepare_for_inference(self) -> None:
        super().prepare_for_inference()
        del self.memory, self.cross_memory


@MODELS.register_module()
class ADCA(ClusterContrast):
    """Augmented Dual-Contrastive Aggregation: a matched visible cluster's memory starts near its partner's."""

    VISIBLE_FRACTION = 0.1

    def start_epoch(self, features: Tensor, clusters: PseudoLabels, phase: str, phase_epoch: int) -> None:
        super().start_epoch(features, clusters, phase, phase_epoch)
        (rows,) = ((clusters.modalities == Modality.VISIBLE) & (clusters.partners >= 0)).nonzero(as_tuple=True)
        centroids = self.get_memory(phase).features
        centroids[rows] = centroids[clusters.partners[rows]].lerp(centroids[rows], self.VISIBLE_FRACTION)


@MODELS.register_module()
class PGM(ClusterContrast):
    """Progressive Graph Matching: visible images learn from their partners in even epochs, infrared in odd ones."""

    def start_epoch(self, features: Tensor, clusters: PseudoLabels, phase: str, phase_epoch: int) -> None:
        partners = clusters.partners.where(clusters.modalities == phase_epoch % 2, -1)
        super().start_epoch(features, clusters._replace(partners=partners), phase, phase_epoch)


@MODELS.register_module()
class WhitenedContrast(ClusterContrast):
    """Fits a `WhiteningHead` to the matched clusters at each clustering, and trains the backbone through it."""

    phases: ClassVar = {"cross": ("reid",)}
    head: WhiteningHead  # type: ignore[assignment]
    # Whitening the total variation suppresses the few large directions that separate cameras.
    CLUSTERING_SHRINKAGE = 2.0

    def check_trainable(self) -> None:
        super().check_trainable()
        if not isinstance(self.head, WhiteningHead):
            raise ValueError(f"WhitenedContrast needs a WhiteningHead as its `head`; got {type(self.head).__name__}")

    def embed_for_clustering(self, images: Tensor, modality: Modality) -> Tensor:
        with self.autocast():
            return self.head.pool(self.feature_map(images, modality))

    def prepare_clustering(self, images: TrainingFeatures) -> tuple[Tensor, Tensor]:
        scores = self.head.fit_components(images.features, images.modalities)
        return F.normalize(scores @ compute_whitening(scores, self.CLUSTERING_SHRINKAGE)), scores

    def start_epoch(self, features: Tensor, clusters: PseudoLabels, phase: str, phase_epoch: int) -> None:
        whitened = self.head.fit_whitening(features, clusters.merge_partners())
        super().start_epoch(F.normalize(whitened), clusters, phase, phase_epoch)

    def cross_step(self, optimizers: Optimizers, reid: Batch) -> LossDict:
        return super().cross_step(optimizers, reid)
