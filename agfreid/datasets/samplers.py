"""Choosing the images of a batch."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from agfreid.config.building import validate_integer
from agfreid.registry import SAMPLERS
from agfreid.structures.modality import Modality
from agfreid.structures.sample import Sample

FAKE_CAMERA = -1  # marks a translator's images


class Sampler(Protocol):
    """Built with `samples`. It keeps no state between batches, so that a run can resume at any iteration."""

    def __len__(self) -> int:
        """Return the number of images of one modality in a batch."""

    def draw(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices into `samples` of the visible images and of the infrared images."""


@SAMPLERS.register_module()
class CrossModalitySampler:
    """Draws the same identities in the same order in both modalities, with each identity's images adjacent.

    Args:
        people: Identities per batch. A dataset with fewer contributes all of them.
        images: Images per identity and modality.
        replace: Draw an identity's images with replacement even when it has enough.
        fake_share: The probability that an infrared image is a translated one. None draws uniformly from both kinds.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        people: int,
        images: int,
        replace: bool = False,
        fake_share: float | None = None,
    ) -> None:
        validate_integer("sampler.people", people, minimum=2)
        validate_integer("sampler.images", images)
        if fake_share is not None and not 0 <= fake_share <= 1:
            raise ValueError(f"`fake_share` must be in [0, 1]; got {fake_share}")
        self.groups = groups = _group_by_identity(samples)
        self.person_ids = sorted({i for i, _ in groups if all((i, modality) in groups for modality in Modality)})
        if len(self.person_ids) < 2:
            raise ValueError(f"it needs 2 identities with images of both modalities; got {len(self.person_ids)}")
        self.is_fake = np.array([sample.camera == FAKE_CAMERA for sample in samples])
        self.identity_count = min(people, len(self.person_ids))
        self.image_count = images
        self.replace = replace
        self.fake_share = fake_share

    def __len__(self) -> int:
        return self.identity_count * self.image_count

    def draw(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        person_ids = rng.choice(self.person_ids, self.identity_count, replace=False).tolist()
        visible, infrared = (
            np.concatenate([self._draw_images(self.groups[person_id, modality], rng) for person_id in person_ids])
            for modality in Modality
        )
        return visible, infrared

    def _draw_images(self, indices: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        is_fake = self.is_fake[indices]
        pools = [(indices, self.image_count)]
        if self.fake_share is not None and is_fake.any() and not is_fake.all():
            fake_count = rng.binomial(self.image_count, self.fake_share)
            pools = [(indices[~is_fake], self.image_count - fake_count), (indices[is_fake], fake_count)]
        return np.concatenate([rng.choice(pool, n, replace=self.replace or len(pool) < n) for pool, n in pools])


@SAMPLERS.register_module()
class ClusterSampler:
    """Draws each modality's clusters independently: one image per cluster, then others from other cameras if any.

    Args:
        people: Visible clusters per batch. If there are fewer, some repeat, so that all batches have one size.
        images: Images per cluster.
        infrared_multiple: Infrared clusters per visible cluster, to balance several visible views.
    """

    def __init__(self, samples: Sequence[Sample], people: int, images: int, infrared_multiple: int = 1) -> None:
        validate_integer("sampler.people", people)
        validate_integer("sampler.images", images)
        validate_integer("sampler.infrared_multiple", infrared_multiple)
        groups = _group_by_identity(samples)
        self.clusters = [[indices for key, indices in groups.items() if key[1] == modality] for modality in Modality]
        if not all(self.clusters):
            raise ValueError("it needs images of both modalities")
        self.cameras = np.array([sample.camera for sample in samples])
        self.cluster_counts = (people, people * infrared_multiple)
        self.image_count = images

    def __len__(self) -> int:
        return self.cluster_counts[Modality.VISIBLE] * self.image_count

    def draw(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        draws = []
        for clusters, count in zip(self.clusters, self.cluster_counts, strict=True):
            selected = np.resize(rng.choice(len(clusters), min(count, len(clusters)), replace=False), count)
            draws.append(np.concatenate([self._draw_images(clusters[index], rng) for index in selected]))
        return draws[0], draws[1]

    def _draw_images(self, indices: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        anchor = rng.choice(indices)
        pools = (indices[self.cameras[indices] != self.cameras[anchor]], indices[indices != anchor], indices)
        pool = next(pool for pool in pools if len(pool))
        return np.append(anchor, rng.choice(pool, self.image_count - 1, replace=len(pool) < self.image_count - 1))


def _group_by_identity(samples: Sequence[Sample]) -> dict[tuple[int, Modality], np.ndarray]:
    """Return the sample indices for each (person_id, modality)."""
    groups: dict[tuple[int, Modality], list[int]] = defaultdict(list)
    for index, sample in enumerate(samples):
        groups[sample.person_id, sample.modality].append(index)
    return {key: np.array(indices) for key, indices in groups.items()}
