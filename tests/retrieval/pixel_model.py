"""A model whose feature is its 2 x 2 input, and helpers for testing galleries without a network."""

import numpy as np
import pytest
from PIL import Image

from agfreid.retrieval.ranking import Ranker
from agfreid.retrieval.tracklet_index import SearchFilter


class PixelModel:
    width = 12
    size = (2, 2)
    interpolation = "bicubic"

    def __init__(self, fingerprint="pixels", path="model.pth", before_batch=lambda embedded_count: None):
        self.fingerprint = fingerprint
        self.path = path
        self.before_batch = before_batch
        self.embedded_count = 0

    def embed(self, images, modality, color_order=None):
        return np.stack([compute_feature(image) for image in images])

    def embed_batches(self, images, modality, color_order=None):
        for image in images:
            self.before_batch(self.embedded_count)
            self.embedded_count += 1
            yield self.embed([image], modality)


def compute_feature(image):
    pixels = np.asarray(image if isinstance(image, np.ndarray) else Image.open(image), np.float32).ravel() - 128
    return pixels / np.linalg.norm(pixels)


def write_images(directory, names, seed=0, shape=(2, 2, 3)):
    """Write random PNG images and return their paths. `names` is a list of file names or a count."""
    directory.mkdir(parents=True, exist_ok=True)
    if isinstance(names, int):
        names = [f"{index:03}.png" for index in range(names)]
    rng = np.random.default_rng(seed)
    for name in names:
        Image.fromarray(rng.integers(0, 256, shape, np.uint8)).save(directory / name, "PNG")
    return [directory / name for name in names]


def read_gallery_bytes(directory):
    return b"".join(path.read_bytes() for path in sorted(directory.iterdir()))


def assert_gallery_contains(gallery, paths, among="visible"):
    """Assert that the whole ranking equals the one computed from the files."""
    query = np.random.default_rng(9).integers(0, 256, (2, 2, 3), np.uint8)
    similarities = {str(path): float(compute_feature(path) @ compute_feature(query)) for path in paths}
    assert gallery.count(among) == len(paths)
    if paths:
        matches = gallery.search(query, "infrared", 1000, among=among, color_order="rgb").matches
        assert {match.path: match.similarity for match in matches} == pytest.approx(similarities, abs=1e-6)
        assert [match.path for match in matches] == sorted(similarities, key=similarities.get, reverse=True)
        assert [match.rank for match in matches] == list(range(1, len(paths) + 1))


def rank_entries(database, query, modality, top_k):
    """Return the path and the similarity of each of the best entries, without a model."""
    with database.begin() as connection:
        ranking = Ranker(database).rank_tracklets(connection, np.array(query), modality, top_k, SearchFilter())
    return [(candidate.best_entry.path, candidate.similarity) for candidate in ranking.candidates]
