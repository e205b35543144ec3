"""Searching both modalities, with features in which two people of one modality look alike."""

import numpy as np
import pytest

from agfreid import Gallery
from agfreid.evaluation.features import save_features
from agfreid.retrieval.database import GalleryDatabase, create_database
from agfreid.retrieval.entry import Entry
from agfreid.retrieval.fusion import build_quantile_scorer
from agfreid.retrieval.manifest import Manifest
from agfreid.retrieval.store import put_entries
from agfreid.structures.modality import Modality
from tests.retrieval.test_calibration import to_feature_set

WIDTH = 64


def generate_features(identity_count, image_count, seed):
    """Return unit features of shape (identity_count, 2 modalities, image_count, WIDTH), with a modality gap."""
    rng = np.random.default_rng(seed)
    vectors = rng.standard_normal((identity_count, 1, 1, WIDTH))
    vectors = vectors + 0.6 * rng.standard_normal((identity_count, 2, image_count, WIDTH))
    vectors += 10 * np.eye(2, WIDTH)[:, None]
    return (vectors / np.linalg.norm(vectors, axis=3, keepdims=True)).astype(np.float32)


def build_gallery(directory, tracklets):
    """Store `tracklets`, a dict from (camera, modality) to features of shape (tracklet_count, image_count, WIDTH)."""
    create_database(directory, Manifest("model.pth", "pixels", WIDTH))
    for group, ((camera, modality), features) in enumerate(tracklets.items(), start=1):
        entries = [
            Entry(f"/{group}/{index}/{frame}".encode(), 0, 0, 1, camera=camera)._replace(
                tracklet_id=f"{camera}{index}", tracklet_key=group * 10**6 + index
            )
            for index, frame in np.ndindex(features.shape[:2])
        ]
        put_entries(GalleryDatabase(directory), entries, features.reshape(-1, WIDTH), modality)
    return Gallery(directory)


@pytest.fixture(scope="module")
def calibration_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("calibration") / "held_out.npz"
    save_features(path, to_feature_set(generate_features(400, 2, seed=0)))
    return path


@pytest.mark.parametrize("is_calibrated", [False, True])
def test_cross_modality_match_outranks_more_similar_people_of_query_modality(tmp_path, calibration_path, is_calibrated):
    features = generate_features(40, 3, seed=1)
    gallery = build_gallery(
        tmp_path / "gallery", {("day", Modality.VISIBLE): features[:, 0], ("night", Modality.INFRARED): features[:, 1]}
    )
    hit_count = raw_hit_count = day_count = 0
    for index in range(20):
        calibration = calibration_path if is_calibrated else None
        result = gallery.search(tracklet_id=f"night{index}", top=80, among="all", calibration=calibration)
        hit_count += result.matches[0].tracklet_id == f"day{index}"
        raw_hit_count += max(result.matches, key=lambda match: match.similarity).tracklet_id == f"day{index}"
        assert [match.score for match in result.matches] == sorted((m.score for m in result.matches), reverse=True)
        day_count += sum(match.camera == "day" for match in result.matches[:40])
    assert hit_count >= 18
    assert raw_hit_count <= 4
    assert day_count / 20 == pytest.approx(20, abs=4)
    assert ("same false accept rate" if is_calibrated else "standard deviations") in " ".join(result.notes)


def test_uncalibrated_score_does_not_depend_on_filter_and_handles_tiny_galleries(tmp_path):
    features = generate_features(10, 1, seed=1)
    tracklets = {("day", Modality.VISIBLE): features[:, 0], ("night", Modality.INFRARED): features[:, 1]}
    gallery = build_gallery(tmp_path / "large", tracklets | {("door", Modality.VISIBLE): features[:1, 0]})
    scores = {match.tracklet_id: match.score for match in gallery.search(tracklet_id="night0", among="all").matches}
    (match,) = gallery.search(tracklet_id="night0", among="all", camera="door").matches
    assert match.score == pytest.approx(scores["door0"], abs=1e-5)
    gallery = build_gallery(tmp_path / "tiny", {key: values[:1] for key, values in tracklets.items()})
    assert [match.score for match in gallery.search(tracklet_id="night0", among="all").matches] == [pytest.approx(0)]


@pytest.mark.parametrize("image_count", [1, 4])
def test_threshold_bounds_false_accepts_of_both_kinds_of_pair(tmp_path, calibration_path, image_count):
    features = generate_features(600, image_count, seed=2)
    tracklets = {("query", Modality.INFRARED): generate_features(200, 1, seed=3)[:, 1]}
    # Each of 20 cameras is a gallery of its own, with 15 other people in each modality.
    for camera, camera_features in enumerate(np.split(features, 20)):
        tracklets[f"{camera}_", Modality.VISIBLE] = camera_features[:15, 0]
        tracklets[f"{camera}_", Modality.INFRARED] = camera_features[15:, 1]
    gallery = build_gallery(tmp_path / "gallery", tracklets)
    options = {"top": 6, "among": "all", "calibration": calibration_path, "fpir": 0.5}
    marked_modalities = [
        match.modality
        for index in range(200)
        for match in gallery.search(tracklet_id=f"query{index}", camera=f"{index % 20}_", **options).matches
        if match.above_threshold
    ]
    for modality in Modality:  # Each may cause 200 * 0.5 / 2 = 50 false accepts. Pooling lowers that.
        assert (30 if image_count == 1 else 5) < marked_modalities.count(modality) < 75


def test_quantile_scorer_keeps_first_knot_and_increases():
    score = build_quantile_scorer([(0.8, 0.5), (0.4, 0.1), (0.9, 0.45)])
    assert [score(value) for value in (-1, 0.4, 0.6, 0.8, 0.9, 1)] == pytest.approx([-1, 0.1, 0.3, 0.5, 0.75, 1])
