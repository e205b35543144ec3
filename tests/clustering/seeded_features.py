"""The inputs on which the releases of ADCA and PGM computed release_numbers.json."""

import torch
from torch.nn import functional as F

from agfreid.clustering.synthetic import generate_clustered_features
from tests.models.seeded_network import noise

WIDTH = 24
VISIBLE_LABELS = torch.tensor([3] * 20 + [0] * 3 + [5] * 2 + [3])  # more updates of one row than have an effect
INFRARED_LABELS = torch.tensor([1, 1, 1, 3, 3, 0, 2, 2])
VISIBLE_PARTNERS = [2, 0, 1, 2, 3, 2]
INFRARED_PARTNERS = [1, 2, 0, 4]


def make_features():
    """Shorter than 1, like the mean of an image's feature and its flip's."""
    features = F.normalize(generate_clustered_features(450, WIDTH) + 0.06 * noise("features", (450, WIDTH)))
    return features * (0.95 + 0.02 * noise("lengths", (450, 1)))


def make_modalities():
    """Return (features, labels) of 13 visible and of 8 infrared clusters, with outliers and tied pair counts."""
    indices = torch.arange(450)
    features = make_features()
    visible, infrared = indices[::5], indices[1::9]
    return [
        (features[rows], torch.where(rows % 7 == 0, -1, rows * count // 450))
        for rows, count in ((visible, 13), (infrared, 8))
    ]


def make_memory(modality):
    return F.normalize(noise(f"{modality} memory", ({"visible": 6, "infrared": 4}[modality], WIDTH)))


def make_outputs(modality):
    count = {"visible": 2 * len(VISIBLE_LABELS), "infrared": len(INFRARED_LABELS)}[modality]
    return noise(f"{modality} outputs", (count, WIDTH)).requires_grad_()
