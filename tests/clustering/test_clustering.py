import pytest
import torch
from sklearn.metrics import adjusted_rand_score
from torch.nn import functional as F

from agfreid.clustering import neighbors
from agfreid.clustering.clusterers import JaccardDBSCAN, ReciprocalMerging
from agfreid.clustering.clusters import Clusters, PseudoLabels
from agfreid.clustering.labeling import TrainingFeatures, cluster_modalities, match_modalities
from agfreid.clustering.matchers import MutualMatcher, ProgressiveMatcher
from agfreid.models.heads import WhiteningHead
from agfreid.models.memories import HardMemory, SequentialMemory
from agfreid.structures.modality import Modality
from agfreid.utils.errors import UserError
from tests.models.seeded_network import noise


def make_identities(identity_count, image_count):
    identities = torch.arange(identity_count).repeat(image_count)
    features = noise("identities", (identity_count, 256))[identities] + 0.7 * noise("images", (len(identities), 256))
    return F.normalize(features), identities


@pytest.mark.parametrize(("identity_count", "image_count"), [(5, 4), (10, 60), (60, 3), (250, 4)])
def test_reciprocal_merging_needs_no_setting_for_the_dataset_size(identity_count, image_count, monkeypatch):
    monkeypatch.setattr(neighbors, "BLOCK_SIZE", 300)
    features, identities = make_identities(identity_count, image_count)
    labels = ReciprocalMerging()(features, torch.arange(len(features)))
    assert adjusted_rand_score(identities, labels) > 0.99


def test_reciprocal_merging_keeps_tracklets_whole_and_rejects_unrelated_loose_images():
    features = F.normalize(noise("unrelated", (200, 256)))
    tracklets = torch.cat([torch.arange(50).repeat(2), torch.arange(50, 150)])
    labels = ReciprocalMerging()(features, tracklets)
    assert labels.tolist() == [*range(50), *range(50), *[-1] * 100]


@pytest.mark.parametrize("clusterer", [JaccardDBSCAN(), ReciprocalMerging()])
@pytest.mark.parametrize("image_count", [1, 2, 40])
def test_identical_features_form_at_most_one_cluster(clusterer, image_count):
    labels = clusterer(torch.full((image_count, 4), 0.5), torch.arange(image_count))
    assert labels.shape == (image_count,)
    assert len(labels[labels >= 0].unique()) <= 1


def test_tracklet_takes_its_most_frequent_cluster():
    tracklets = torch.tensor([0, 0, 0, 1, 1, 1, 2, 3])
    images = TrainingFeatures(torch.ones(16, 2), torch.arange(16) // 8, torch.cat([tracklets, tracklets + 4]))
    clusters = cluster_modalities(images, lambda *_: [9, 4, 4, -1, -1, 7, -1, 7])
    assert clusters.labels.tolist() == [0, 0, 0, 1, 1, 1, -1, 1, 2, 2, 2, 3, 3, 3, -1, 3]
    assert clusters.modalities.tolist() == [0, 0, 1, 1]
    with pytest.raises(UserError, match="must return 8 integers"):
        cluster_modalities(images, lambda *_: [0])
    with pytest.raises(UserError, match="each of 2 visible and 2 infrared clusters"):
        match_modalities(images, clusters, lambda *_: ([0, 2], [0, 1]))


def make_clusters(angles):
    angles = torch.tensor(angles)
    return Clusters(torch.stack([angles.cos(), angles.sin()], dim=1), torch.arange(len(angles)))


def test_progressive_matching_gives_every_cluster_a_partner_from_either_side():
    few, many = make_clusters([0.0, 1.5]), make_clusters([0.3, 1.5, 0.0, 1.3, 0.1, 1.4, 0.2])
    expected = [[2, 1], [0, 1, 0, 1, 0, 1, 0]]
    assert [side.tolist() for side in ProgressiveMatcher()(few, many)] == expected
    assert [side.tolist() for side in ProgressiveMatcher()(many, few)] == expected[::-1]


@pytest.mark.parametrize(("cluster_count", "shared_count"), [(12, 0), (12, 6), (300, 0), (300, 200)])
def test_mutual_matching_leaves_people_of_one_modality_unmatched(cluster_count, shared_count):
    visible, infrared = (noise(name, (cluster_count, 256)) for name in ("visible", "infrared"))
    infrared[:shared_count] += 2 * visible[:shared_count]
    indices = torch.arange(cluster_count)
    forward, backward = MutualMatcher()(Clusters(visible, indices), Clusters(infrared.flip(0), indices))
    assert forward[:shared_count].tolist() == indices.flip(0)[:shared_count].tolist()
    assert (forward[shared_count:] >= 0).sum() <= 0.1 * (cluster_count - shared_count)
    assert backward[forward[forward >= 0]].tolist() == indices[forward >= 0].tolist()
    assert (backward >= 0).sum() == (forward >= 0).sum()


def test_pseudo_labels_merge_only_two_way_partners_and_summarize():
    labels = torch.tensor([0, 1, 2, -1, 3, 4])
    clusters = PseudoLabels(labels, torch.tensor([0, 0, 0, 1, 1]), torch.tensor([4, 4, -1, -1, 1]))
    assert clusters.merge_partners().tolist() == [0, 1, 2, -1, 3, 1]
    assert clusters.summarize(torch.tensor([0, 0, 0, 0, 1, 1])) == pytest.approx(
        {"visible_clusters": 3, "visible_outliers": 25, "visible_matched": 200 / 3}
        | {"infrared_clusters": 2, "infrared_outliers": 0, "infrared_matched": 50}
    )


@pytest.mark.parametrize("momentum", [0, 0.2, 0.9])
def test_sequential_update_equals_a_loop(momentum):
    expected, features = F.normalize(noise("memory", (4, 8))), F.normalize(noise("batch", (70, 8)))
    labels = torch.tensor([0, 2, -1, 2, 2, 2, 1] * 10)
    memory = SequentialMemory(6, 8, momentum)
    memory.set_clusters(expected, torch.zeros(4), torch.zeros(4))
    memory.update(features, labels)
    for feature, label in zip(features[labels >= 0], labels[labels >= 0], strict=True):
        expected[label] = F.normalize(momentum * expected[label] + (1 - momentum) * feature, dim=0)
    torch.testing.assert_close(memory.get_clusters()[0], expected)


@pytest.mark.parametrize("memory_class", [SequentialMemory, HardMemory])
def test_overflowed_features_do_not_reach_the_memory(memory_class):
    memory = memory_class(2, 2, momentum=0)
    memory.set_clusters(torch.eye(2), torch.zeros(2), torch.zeros(2))
    memory.update(torch.tensor([[torch.nan, 0], [0.6, 0.8], [torch.inf, 0]]), torch.tensor([0, 1, 1]))
    torch.testing.assert_close(memory.features, torch.tensor([[1, 0], [0.6, 0.8]]))


def test_whitening_head_removes_modality_offsets_and_whitens_within_clusters():
    labels, modalities = torch.arange(10).repeat(40), torch.arange(400) // 200
    variation = noise("variation", (400, 6)) @ noise("mixing", (6, 6))
    pooled = noise("identities", (10, 6))[labels] + variation + 50 * noise("offsets", (2, 6))[modalities]
    head = WhiteningHead(channels=3, num_classes=1, parts=2, shrinkage=1e-6)
    fitted = head.fit_whitening(head.fit_components(pooled, modalities), labels)
    maps = pooled.view(400, 2, 3, 1).transpose(1, 2)
    features = torch.cat([head.describe(maps[modalities == modality], modality) for modality in Modality])
    torch.testing.assert_close(features, fitted, atol=1e-3, rtol=0)
    torch.testing.assert_close(features.view(2, 200, 6).mean(1), torch.zeros(2, 6), atol=1e-3, rtol=0)
    residuals = features.view(40, 10, 6) - features.view(40, 10, 6).mean(0)
    covariance = residuals.flatten(0, 1).T.cov()
    torch.testing.assert_close(covariance / covariance[0, 0], torch.eye(6), atol=1e-2, rtol=0)
