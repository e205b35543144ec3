import json

import numpy as np
import pytest

from agfreid import Gallery, UserError
from agfreid.evaluation import similarity
from agfreid.evaluation.features import save_features
from agfreid.retrieval.calibration import Calibration
from agfreid.structures.features import FeatureSet, Labels
from agfreid.structures.modality import Modality
from tests.retrieval.pixel_model import PixelModel, write_images


def generate_features(identity_count, image_count, noise, seed=0, width=32):
    """Return unit features of shape (identity_count, 2 modalities, image_count, width)."""
    rng = np.random.default_rng(seed)
    centers = rng.standard_normal((identity_count, 1, 1, width))
    vectors = centers + noise * rng.standard_normal((identity_count, 2, image_count, width))
    return (vectors / np.linalg.norm(vectors, axis=3, keepdims=True)).astype(np.float32)


def to_feature_set(vectors):
    person_id, modality, frame = np.indices(vectors.shape[:3]).reshape(3, -1)
    labels = Labels(person_id, modality + 1, frame + 1, modality)
    return FeatureSet(vectors.reshape(-1, vectors.shape[3]), labels, model="pixels")


def measure_fpir(calibration, queries, gallery_size, noise):
    """Search each of `queries` (query_count, image_count, width) in a gallery of other, distinct identities."""
    rng = np.random.default_rng(3)
    pool = generate_features(10_000, 1, noise, seed=2)[:, Modality.VISIBLE, 0]
    is_marked = []
    for query in queries:
        threshold = calibration.compute_search_threshold(query, Modality.INFRARED, gallery_size, 0.01)
        start = rng.integers(len(pool) - gallery_size)
        if threshold:
            is_marked.append((pool[start : start + gallery_size] @ query.mean(axis=0)).max() >= threshold.similarity)
    assert len(is_marked) > 0.9 * len(queries)
    return np.mean(is_marked)


@pytest.fixture(scope="module")
def large_calibration():
    return Calibration(to_feature_set(generate_features(1200, 4, noise=1)))


@pytest.mark.parametrize("gallery_size", [20, 200, 2000])
@pytest.mark.parametrize("frame_indices", [[0], [0, 1, 2, 3], [0, 0, 0, 0]], ids=["one", "distinct", "duplicates"])
def test_fpir_on_unseen_identities_is_near_one_percent(large_calibration, gallery_size, frame_indices):
    queries = generate_features(1500, 4, noise=1, seed=1)[:, Modality.INFRARED, frame_indices]
    assert 0.002 < measure_fpir(large_calibration, queries, gallery_size, noise=1) < 0.02


def test_many_images_of_few_identities_are_too_small_a_calibration():
    vectors = generate_features(20, 100, noise=0.1)
    calibration = Calibration(to_feature_set(vectors))
    for gallery_size in (20, 200, 2000):
        assert calibration.compute_search_threshold(vectors[0, 1, :1], Modality.INFRARED, gallery_size, 0.01) is None


def test_correlated_calibration_gives_conservative_threshold():
    calibration = Calibration(to_feature_set(generate_features(100, 10, noise=0.05)))
    queries = generate_features(2000, 1, noise=0.05, seed=1)[:, Modality.INFRARED]
    assert measure_fpir(calibration, queries, 20, noise=0.05) < 0.02


@pytest.mark.parametrize("modality", Modality)
def test_search_threshold_equals_quantile_of_impostor_scores(monkeypatch, modality):
    monkeypatch.setattr(similarity, "CHUNK_PAIRS", 1000)
    vectors = generate_features(100, 3, noise=1)
    scores = np.einsum("iaw,jbw->ijab", vectors[:, modality], vectors[:, 1 - modality])
    impostor_scores = np.sort(scores[~np.eye(100, dtype=bool)], axis=None)
    expected = impostor_scores[-int(len(impostor_scores) * 0.05 / 7) - 1]
    threshold = Calibration(to_feature_set(vectors)).compute_search_threshold(vectors[0, 0, :1], modality, 7, 0.05)
    assert threshold.similarity == pytest.approx(expected, abs=1e-6)
    assert threshold.true_accepts == pytest.approx(np.mean(scores[np.eye(100, dtype=bool)] > expected))


@pytest.fixture
def calibration_path(tmp_path):
    save_features(tmp_path / "held_out.npz", to_feature_set(generate_features(200, 1, noise=1, width=12)))
    return tmp_path / "held_out.npz"


def test_default_threshold_follows_gallery_size(gallery, tmp_path, calibration_path, run_cli):
    paths = write_images(tmp_path / "day", 300)
    thresholds = []
    for gallery_size in (2, 20):
        gallery.add(paths[:gallery_size], "visible")
        result = gallery.search(paths[0], "infrared", calibration=calibration_path)
        assert result.threshold.false_accepts == pytest.approx(0.01 / gallery_size, rel=0.1)
        assert [match.above_threshold for match in result.matches[:2]] == [True, False]
        thresholds.append(result.threshold.similarity)
    assert thresholds[0] < thresholds[1]

    gallery.add(paths, "visible")
    command = ("search", gallery.path, paths[0], "--modality", "infrared", "--checkpoint", "model.pth")
    command += ("--calibration", calibration_path, "--out", tmp_path / "result.json")
    assert "calibration is too small for 1% false positives per search of 300" in run_cli(*command)
    assert {match["above_threshold"] for match in json.loads((tmp_path / "result.json").read_text())["matches"]} == {
        None
    }
    assert "up to about 20% of searches" in run_cli(*command, "--fpir", 0.2)


def test_explicit_false_accepts_is_rate_per_pair(gallery, tmp_path, calibration_path):
    vectors = np.load(calibration_path)["features"]
    impostor_scores = (vectors[::2] @ vectors[1::2].T)[~np.eye(200, dtype=bool)]
    highest_rejected = np.sort(impostor_scores)[::-1][int(0.05 * len(impostor_scores))]
    paths = write_images(tmp_path / "day", 100)
    gallery.add(paths, "visible")
    result = gallery.search(paths[0], "infrared", 100, calibration=calibration_path, false_accepts=0.05)
    assert result.threshold.similarity == pytest.approx(highest_rejected, abs=1e-6)
    is_above = [match.above_threshold for match in result.matches]
    assert is_above == [match.similarity > highest_rejected for match in result.matches]
    assert 1 < sum(is_above) < 100
    assert "about 5.0 images of other people" in " ".join(result.notes)


def test_invalid_threshold_options_raise_user_errors(tmp_path, calibration_path, run_cli_expecting_error):
    paths = write_images(tmp_path / "day", 2)
    gallery = Gallery(tmp_path / "gallery", PixelModel("other"))
    gallery.add(paths, "visible")
    for options, message in [
        ({}, r"held_out\.npz does not come from the model"),
        ({"fpir": 0.1, "false_accepts": 0.1}, "not both"),
        ({"fpir": 0}, "--fpir must be between 0 and 1"),
    ]:
        with pytest.raises(UserError, match=message):
            gallery.search(paths[0], "infrared", calibration=calibration_path, **options)
    gallery = Gallery(tmp_path / "matching", PixelModel())
    gallery.add(paths, "infrared")
    with pytest.raises(UserError, match="across modalities only"):
        gallery.search(paths[0], "infrared", among="infrared", calibration=calibration_path)
    assert "--calibration" in run_cli_expecting_error("search", "g", "q", "--modality", "visible", "--fpir", "0.1")
