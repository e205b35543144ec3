import os
import random
import shutil
import signal
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest
from PIL import Image

from agfreid import Gallery, UserError
from agfreid.retrieval import indexing
from tests.retrieval.pixel_model import PixelModel, assert_gallery_contains, compute_feature, write_images


def test_search_defaults_to_other_modality(gallery, tmp_path):
    day = write_images(tmp_path / "day", 20)
    night = write_images(tmp_path / "night", 20)
    gallery.add(tmp_path / "day", "visible")
    gallery.add(night, "infrared")
    assert gallery.search(day[3], "visible", 1).matches[0].path == str(night[3])
    assert gallery.search(day[3], "infrared", 1).matches[0].path == str(day[3])
    assert gallery.search(day[3], "visible", 1, among="visible").matches[0].path == str(day[3])


def test_search_averages_similarity_over_query_images(gallery, tmp_path):
    paths = write_images(tmp_path / "day", 30)
    queries = write_images(tmp_path / "query", 3, seed=1)
    gallery.add(paths, "visible")
    means = {
        str(path): np.mean([compute_feature(path) @ compute_feature(query) for query in queries]) for path in paths
    }
    actual = {match.path: match.similarity for match in gallery.search(tmp_path / "query", "infrared", 4).matches}
    assert list(actual) == sorted(means, key=means.get, reverse=True)[:4]
    assert actual == pytest.approx({path: means[path] for path in actual}, abs=1e-6)


def test_add_embeds_only_new_and_changed_files(gallery, model, tmp_path, monkeypatch):
    paths = write_images(tmp_path / "day", 5)
    assert gallery.add([tmp_path / "day", paths[0]], "visible") == 5
    changed = write_images(tmp_path / "day", ["002.png", "new.png"], seed=1)
    os.utime(changed[0], (1, 1))
    monkeypatch.chdir(tmp_path / "day")
    assert Gallery(gallery.path, model).add("../day/", "visible") == 2
    assert model.embedded_count == 7
    assert_gallery_contains(gallery, {*paths, *changed})


@pytest.mark.parametrize("seed", range(3))
def test_random_changes_match_reference_dict(gallery, tmp_path, seed):
    paths = write_images(tmp_path / "crops", 12)
    rng = random.Random(seed)
    expected = {}
    for step in range(25):
        selected = rng.sample(paths, 4)
        if step and rng.random() < 0.4:
            assert gallery.remove(selected) == len([expected.pop(path) for path in selected if path in expected])
        else:
            modality = rng.choice(["visible", "infrared"])
            gallery.add(selected, modality)
            expected |= dict.fromkeys(selected, modality)
        for modality in ("visible", "infrared"):
            expected_paths = [path for path in expected if expected[path] == modality]
            assert_gallery_contains(gallery, expected_paths, modality)
            assert (gallery.path / f"{modality}.f32").stat().st_size == len(expected_paths) * 4 * PixelModel.width


def test_gallery_rejects_other_model_and_records_moved_checkpoint(gallery, tmp_path):
    paths = write_images(tmp_path / "day", 2)
    opened_before_creation = Gallery(gallery.path, PixelModel("other"))
    gallery.add(paths, "visible")
    with pytest.raises(UserError, match="another model"):
        Gallery(gallery.path, PixelModel("other"))
    with pytest.raises(UserError, match="another model"):
        opened_before_creation.add(paths, "infrared")
    with pytest.raises(UserError, match=r"model\.pth.*--checkpoint"):
        Gallery(gallery.path).search(paths[0], "infrared")
    Gallery(gallery.path, PixelModel(path=tmp_path / "moved.pth")).add(paths, "visible")
    assert Gallery(gallery.path).checkpoint == tmp_path / "moved.pth"


def test_open_gallery_follows_rebuild_with_same_model_and_rejects_other_model(gallery, tmp_path):
    old_paths = write_images(tmp_path / "old", 5)
    new_paths = write_images(tmp_path / "new", 5, seed=1)
    gallery.add(old_paths, "visible")
    assert_gallery_contains(gallery, old_paths)
    shutil.rmtree(gallery.path)
    Gallery(gallery.path, PixelModel()).add(new_paths, "visible")
    assert_gallery_contains(gallery, new_paths)

    shutil.rmtree(gallery.path)
    rebuilt = Gallery(gallery.path, PixelModel("other"))
    rebuilt.add(new_paths, "visible")
    with pytest.raises(UserError, match="replaced by a gallery of another model"):
        gallery.search(old_paths[0], "infrared")
    with pytest.raises(UserError, match="replaced by a gallery of another model"):
        gallery.add(old_paths, "visible")
    assert_gallery_contains(rebuilt, new_paths)


def test_interrupted_add_keeps_embedded_images(tmp_path):
    def interrupt_seventh_batch(embedded_count):
        if embedded_count == 6:
            raise KeyboardInterrupt

    paths = write_images(tmp_path / "day", 10)
    with pytest.raises(KeyboardInterrupt):
        Gallery(tmp_path / "gallery", PixelModel(before_batch=interrupt_seventh_batch)).add(paths, "visible")
    gallery = Gallery(tmp_path / "gallery", PixelModel())
    assert gallery.add(paths, "visible") == 4
    assert_gallery_contains(gallery, paths)


KILL_BEFORE_COMMIT_SCRIPT = """
import os, signal, sys
from agfreid.retrieval import gallery, indexing
from tests.retrieval.pixel_model import PixelModel

model = PixelModel()
indexing.COMMIT_INTERVAL_SECONDS = 0
indexing.resize_image = lambda image, size, interpolation: image  # Avoids importing torch.
os.fsync = lambda file: model.embedded_count == 4 and os.kill(os.getpid(), signal.SIGKILL)
gallery.Gallery(sys.argv[1], model).add(sys.argv[2], "visible")
"""


def test_kill_between_feature_write_and_commit_keeps_last_commit(gallery, tmp_path, pytestconfig):
    paths = write_images(tmp_path / "day", 10)
    command = [sys.executable, "-c", KILL_BEFORE_COMMIT_SCRIPT, gallery.path, tmp_path / "day"]
    assert subprocess.run(command, cwd=pytestconfig.rootpath).returncode == -signal.SIGKILL
    assert_gallery_contains(gallery, paths[:3])
    assert gallery.add(paths[::-1], "visible") == 7
    assert_gallery_contains(gallery, paths)


def test_concurrent_creation_and_add_lose_no_entry(tmp_path, monkeypatch):
    monkeypatch.setattr(indexing, "COMMIT_INTERVAL_SECONDS", 0)
    paths = write_images(tmp_path / "day", 30)
    barrier = Barrier(2, timeout=60)

    def add_shard(shard):
        gallery = Gallery(tmp_path / "gallery", PixelModel(before_batch=lambda _: barrier.wait()))
        barrier.wait()
        return gallery.add(shard, "visible")

    with ThreadPoolExecutor(2) as executor:
        assert list(executor.map(add_shard, [paths[::2], paths[1::2]])) == [15, 15]
    assert_gallery_contains(Gallery(tmp_path / "gallery", PixelModel()), paths)
    assert sorted(os.listdir(tmp_path)) == ["day", "gallery"]


def test_features_are_streamed_and_ties_keep_row_order(tmp_path, monkeypatch):
    class WideModel(PixelModel):
        width = 50_000

        def embed(self, images, modality, color_order=None):
            return np.ones((1, self.width), np.float32)

    monkeypatch.setattr(indexing, "COMMIT_INTERVAL_SECONDS", 0)
    paths = write_images(tmp_path / "day", 60)
    gallery = Gallery(tmp_path / "gallery", WideModel())
    gallery.add(paths[0], "visible")  # Lazy imports must not count.
    tracemalloc.start()
    gallery.add(paths, "visible")
    matches = gallery.search(paths[0], "infrared", 3).matches
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < (gallery.path / "visible.f32").stat().st_size / 4
    assert [match.path for match in matches] == [str(path) for path in paths[:3]]


@pytest.mark.parametrize("images", [np.zeros((4, 2, 3), np.uint8), [Image.new("RGB", (2, 4))], b"a.png"])
def test_remove_rejects_non_path_arguments(gallery, tmp_path, images):
    gallery.add(write_images(tmp_path / "day", 1), "visible")
    with pytest.raises(UserError, match=r"must be file or directory paths; got (ndarray|Image|bytes)"):
        gallery.remove(images)


def test_invalid_arguments_raise_user_errors(gallery, tmp_path, run_cli_expecting_error):
    paths = write_images(tmp_path / "day", 2)
    with pytest.raises(UserError, match="no file or directory"):
        gallery.add(tmp_path / "absent", "visible")
    assert "no gallery at" in run_cli_expecting_error("search", gallery.path, paths[0], "--modality", "visible")
    with pytest.raises(UserError, match="must be file or directory paths; got NoneType"):
        gallery.add(None)
    gallery.add((tmp_path / "day").glob("*.png"), "visible")
    for arguments, message in [
        ((paths[0], "visible"), "no infrared images"),
        ((paths[0], "thermal"), "'thermal'"),
        ((paths[0], "infrared", 0), "between 1 and 1000"),
        ((paths[0], "infrared", 1.5), "must be an integer"),
        (([], "infrared"), "1 to 1000 images"),
        (("", "infrared"), "empty or invalid path"),
        ((3, "infrared"), "got int"),
    ]:
        with pytest.raises(UserError, match=message):
            gallery.search(*arguments)
