"""Clustering the training set between epochs."""

import json
import os
from typing import TYPE_CHECKING, Any

import torch
from mmengine.hooks import Hook

from agfreid.clustering.clusters import MIN_CLUSTERS, PseudoLabels
from agfreid.clustering.labeling import TrainingFeatures, cluster_modalities, match_modalities
from agfreid.engine.pseudo_labels import extract_training_features, select_clustered_samples, select_match_examples
from agfreid.models.methods.cluster_contrast import ClusterContrast
from agfreid.structures.cluster_examples import EXAMPLES_FILE, ClusterExamples
from agfreid.structures.modality import Modality
from agfreid.utils.device import configure_backends
from agfreid.utils.distributed import broadcast_state_dict, run_on_main_process
from agfreid.utils.errors import UserError
from agfreid.utils.files import write_text
from agfreid.utils.log import log

if TYPE_CHECKING:
    from agfreid.engine.runner import ReIDRunner


class PseudoLabelHook(Hook):
    """Clusters before the first epoch and after each, so that a resumed epoch finds its clusters in the checkpoint.

    Attributes:
        clusters: The current clusters of `samples`, or None before training.
        samples: The training samples whose features are extracted.
    """

    priority = "ABOVE_NORMAL"  # before a user's hooks

    def __init__(self, runner: ReIDRunner, model: ClusterContrast) -> None:
        self.model = model
        self.samples = select_clustered_samples(runner.train_dataloader.dataset, model.images_per_tracklet)
        self.clusters: PseudoLabels | None = None
        self.phase = runner.train_loop.phase

    def state_dict(self) -> dict[str, Any]:
        memory = self.model.get_memory(self.phase)
        return {"phase": self.phase, "clusters": list(self.clusters or ()), "memory": memory.get_clusters()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.phase = state["phase"]
        self.clusters = PseudoLabels(*state["clusters"])
        self.model.get_memory(self.phase).set_clusters(*state["memory"])

    def before_train_epoch(self, runner: ReIDRunner) -> None:
        if self.clusters is None:
            self._prepare_epoch(runner, 0)

    def after_train_epoch(self, runner: ReIDRunner) -> None:
        self._prepare_epoch(runner, runner.epoch + 1)

    def _prepare_epoch(self, runner: ReIDRunner, epoch: int) -> None:
        phase, phase_epoch = runner.train_loop.locate_epoch(epoch)
        if phase != self.phase:  # each phase of the releases has a new optimizer
            for wrapper in runner.optim_wrapper.values():
                wrapper.reset_state()
        self.phase = phase
        embedder = runner.build_embedder()
        embedder.network.autocast_dtype = self.model.autocast_dtype
        loader = runner.train_dataloader
        images = extract_training_features(embedder, self.samples, runner.cache, loader.streams["reid"].resize)
        self.load_state_dict(run_on_main_process(lambda: self._update_clusters(runner, images, epoch, phase_epoch)))
        broadcast_state_dict(self.model.state_dict())  # `start_epoch` may fit the head
        assert self.clusters is not None
        tracklet_labels = torch.full((loader.num_classes,), -1).index_put((images.tracklets,), self.clusters.labels)
        loader.relabel(tracklet_labels[loader.original_labels])

    def _update_clusters(
        self, runner: ReIDRunner, images: TrainingFeatures, epoch: int, phase_epoch: int
    ) -> dict[str, Any]:
        """Cluster, match and fill the memory. Return the state, for the other processes."""
        with configure_backends(runner.device, training=False):
            clustered_features, features = self.model.prepare_clustering(images)
            images = images._replace(features=clustered_features)
            self.clusters = self._cluster(images, epoch)
            self.model.start_epoch(features, self.clusters, self.phase, phase_epoch)
        self._log_clusters(runner, images, self.clusters, epoch)
        return self.state_dict()

    def _log_clusters(self, runner: ReIDRunner, images: TrainingFeatures, clusters: PseudoLabels, epoch: int) -> None:
        scalars = clusters.summarize(images.modalities)
        runner.visualizer.add_scalars({f"clusters/{key}": value for key, value in scalars.items()}, step=runner.iter)
        summary = _format_summary(scalars)
        log.info(f"{runner.title} after {epoch} epochs  {summary}")
        if self.phase == "cross" and (clusters.partners < 0).all():
            log.warning(
                "No visible cluster is reliably similar to an infrared one, so training links no person across the "
                "modalities, and a search across them is unreliable. Add footage of more people, who appear both by "
                "day and by night."
            )
        assert runner.layout is not None
        paths = [sample.path.removeprefix(f"{runner.layout.root}{os.sep}") for sample in self.samples]
        match_count, matches = select_match_examples(images.features, clusters, paths)
        examples = ClusterExamples(epoch=epoch, summary=summary, match_count=match_count, matches=matches)
        write_text(runner.directory.path / EXAMPLES_FILE, json.dumps(examples))

    def _cluster(self, images: TrainingFeatures, epoch: int) -> PseudoLabels:
        clusters = cluster_modalities(images, self.model.clusterer)
        for modality in Modality:
            if clusters.count_clusters(modality) < MIN_CLUSTERS:
                message = self._describe_too_few_clusters(images, clusters, modality, epoch)
                if self.clusters is None:
                    raise UserError(message)
                log.warning(f"{message} Training continues with the previous clusters.")
                clusters = self.clusters
                break
        return match_modalities(images, clusters, self.model.matcher) if self.phase == "cross" else clusters

    def _describe_too_few_clusters(
        self, images: TrainingFeatures, clusters: PseudoLabels, modality: Modality, epoch: int
    ) -> str:
        labels = clusters.labels[images.modalities == modality]
        outlier_count = int((labels < 0).sum())
        cause = "too few are similar to each other" if 2 * outlier_count > len(labels) else "different people merged"
        return (
            f"After {epoch} epochs, {len(labels):,} {modality} images form {clusters.count_clusters(modality)} "
            f"clusters and {outlier_count:,} outliers, but training needs {MIN_CLUSTERS} clusters: {cause}. "
            + getattr(self.model.clusterer, "too_few_clusters_hint", "Change `model.clusterer`, or add images.")
        )


def _format_summary(summary: dict[str, float]) -> str:
    """Format the result of `PseudoLabels.summarize` as one line."""
    return "; ".join(
        f"{modality}: {summary[f'{modality}_clusters']:,} clusters, {summary[f'{modality}_outliers']:.1f}% outliers, "
        f"{summary[f'{modality}_matched']:.0f}% matched"
        for modality in Modality
    )
