"""Features with a known cluster structure, for benchmarks."""

import numpy as np
import torch
from torch import Tensor

IMAGES_PER_IDENTITY = 56  # as in SYSU-MM01's visible training images
CAMERA_COUNT = 4
LATENT_WIDTH = 32


def generate_clustered_features(image_count: int, width: int, seed: int = 0) -> Tensor:
    """Return (image_count, width) unit features. Row i has identity i // IMAGES_PER_IDENTITY.

    Each is the sum of terms for its identity, for its identity in one camera, and for itself.
    """
    rng = np.random.RandomState(seed)  # its stream is the same in every NumPy version
    indices = np.arange(image_count)
    latent = 0.6 * rng.standard_normal((image_count, LATENT_WIDTH))
    for scale, groups in ((1, indices // IMAGES_PER_IDENTITY), (0.6, indices * CAMERA_COUNT // IMAGES_PER_IDENTITY)):
        latent += scale * rng.standard_normal((groups[-1] + 1, LATENT_WIDTH))[groups]
    features = torch.from_numpy(latent).float() @ torch.from_numpy(rng.standard_normal((LATENT_WIDTH, width))).float()
    return features.div_(features.norm(dim=1, keepdim=True))
