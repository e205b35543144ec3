"""Hiding identities from a training set, and extracting the features that are clustered."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence

import torch
from mmengine.dist import all_reduce
from torch import Tensor

from agfreid.clustering.clusters import Clusters, PseudoLabels
from agfreid.clustering.labeling import TrainingFeatures
from agfreid.config import ConfigDict
from agfreid.config.building import get_registered_types
from agfreid.datasets.cache import ImageCache, Resize
from agfreid.datasets.evaluation_loader import EvaluationLoader, ImageBatch
from agfreid.datasets.layouts import Layout
from agfreid.engine.inference import Embedder
from agfreid.models.methods import ClusterContrast
from agfreid.registry import MODELS
from agfreid.structures.cluster_examples import ClusterExample, MatchExample
from agfreid.structures.modality import Modality
from agfreid.structures.sample import Sample
from agfreid.utils.errors import UserError
from agfreid.utils.progress import make_progress_bar
from agfreid.utils.sequences import sample_evenly

EXAMPLE_MATCH_COUNT = 24
EXAMPLE_IMAGE_COUNT = 6


def sort_by_content(samples: Sequence[Sample], checksums: Mapping[str, int]) -> list[Sample]:
    """Return `samples` in an order that no directory name affects, since the order decides ties and random draws."""
    return sorted(samples, key=lambda s: (s.modality, checksums[s.path], os.path.getsize(s.path), s.camera))


def select_training_samples(cfg: ConfigDict, layout: Layout) -> list[Sample]:
    """Return the samples that the config's method trains on. Raise UserError if it needs labels that are absent."""
    type_name = str(cfg["model"].get("type"))
    method_class = get_registered_types(MODELS).get(type_name)
    if isinstance(method_class, type) and issubclass(method_class, ClusterContrast):
        if cfg["translator"]:
            raise UserError(f"'translator' must be None for {type_name}: translated images need identity labels.")
        return layout.list_unfiltered_training_samples(cfg["split"])
    if method_class and not layout.has_identities:
        raise UserError(
            f"{type_name} needs identity labels, which 'dataset.type' {type(layout).__name__!r} does not have. "
            "Use a config that needs none, such as vit_quick_unlabeled."
        )
    return layout.split(cfg["split"]).train


def hide_identities(samples: Sequence[Sample], keep_tracklets: bool) -> list[Sample]:
    """Replace each `person_id` by a tracklet index, numbered by first occurrence, and erase `person` and `frame`.

    Args:
        keep_tracklets: Whether `person` names a tracklet. Otherwise it names an identity, and each image is loose.
    """
    indices: dict[str, int] = {}
    return [
        sample._replace(
            person="", person_id=indices.setdefault(sample.person, len(indices)) if keep_tracklets else index, frame=0
        )
        for index, sample in enumerate(samples)
    ]


def select_clustered_samples(samples: Sequence[Sample], images_per_tracklet: int) -> list[Sample]:
    """Return the first samples of each tracklet. In the order of `sort_by_content` they are a random subset."""
    counts: Counter[int] = Counter()
    selected = []
    for sample in samples:
        counts[sample.person_id] += 1
        if counts[sample.person_id] <= images_per_tracklet:
            selected.append(sample)
    return selected


def extract_training_features(
    model: Embedder, samples: Sequence[Sample], cache: ImageCache, resize: Resize
) -> TrainingFeatures:
    """Return the features of `samples`, which come from `hide_identities`. Every process must call it, and gets all."""
    loader = EvaluationLoader(samples, cache, resize, model.batch_size)
    assert isinstance(model.network, ClusterContrast)
    embed = model.network.embed_for_clustering
    blank_batch = ImageBatch(torch.zeros(1, 3, *resize.size).byte(), Modality.VISIBLE)
    ((_, blank_features),) = model.extract_features([blank_batch], embed)
    features = torch.zeros(len(samples), blank_features.shape[1], device=model.device)
    with make_progress_bar("Clustering", total=sum(map(len, loader.chunks))) as bar:
        for batch, values in model.extract_features(loader, embed):
            features[list(batch.indices)] = torch.tensor(values, device=model.device)
            bar.update(len(values))
    all_reduce(features)  # the shards are disjoint
    modalities, tracklets = torch.tensor([(sample.modality, sample.person_id) for sample in samples]).T
    return TrainingFeatures(features, modalities, tracklets)


def select_match_examples(
    features: Tensor, clusters: PseudoLabels, paths: Sequence[str]
) -> tuple[int, list[MatchExample]]:
    """Return the number of matched pairs of clusters, and examples. `features` and `paths` have one row per image."""
    centroids = Clusters(features, clusters.labels).compute_centroids().cpu()
    (matched,) = (clusters.partners >= 0).nonzero(as_tuple=True)
    pairs = torch.stack([matched, clusters.partners[matched]], dim=1).sort(1).values.unique(dim=0)
    similarities, order = centroids[pairs].prod(1).sum(1).sort(descending=True)

    def describe_cluster(label: int) -> ClusterExample:
        members = sorted(paths[index] for index in (clusters.labels == label).nonzero()[:, 0].tolist())
        return {"image_count": len(members), "paths": sample_evenly(members, EXAMPLE_IMAGE_COUNT)}

    ranked = list(zip(similarities.tolist(), pairs[order].tolist(), strict=True))
    return len(pairs), [
        {"similarity": similarity, "clusters": list(map(describe_cluster, pair))}
        for similarity, pair in sample_evenly(ranked, EXAMPLE_MATCH_COUNT)
    ]
