"""Training without identity labels, from the dataset to the report."""

import json
import re
import shutil

import numpy as np
import pytest
import torch

from agfreid.apis.train import train
from agfreid.checkpoint.format import Checkpoint
from agfreid.clustering.clusterers import ReciprocalMerging
from agfreid.datasets.batches import TrainLoader
from agfreid.engine.loops import PhasedTrainLoop
from agfreid.utils.errors import UserError
from tests.datasets.dataset_builders import make_folder, make_unlabeled
from tests.tiny import make_tiny_options, to_cli_arguments

RECIPE = "vit_quick_unlabeled"


def train_tiny(config, root, work_dir, **options):
    options = make_tiny_options(config) | options
    return train(config, data_root=root, work_dir=work_dir, device="cpu", resume=True, options=options)


def get_fingerprint(work_dir):
    return Checkpoint.load(work_dir / "final.pth").fingerprint()


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return make_unlabeled(tmp_path_factory.mktemp("unlabeled") / "data", test=False)


@pytest.fixture(scope="module")
def work_dir(root, tmp_path_factory):
    work_dir = tmp_path_factory.mktemp("run")
    assert train_tiny(RECIPE, root, work_dir, **{"train_cfg.phases.cross": 2}) == {}
    return work_dir


def test_run_without_test_split_logs_each_clustering_and_writes_no_scores(work_dir):
    assert not (work_dir / "scores.json").exists()
    lines = re.findall(r"after (\d) epochs  visible: \d clusters, 0.0% outliers", (work_dir / "train.log").read_text())
    assert lines == ["0", "1", "2"]
    records = map(json.loads, (work_dir / "vis_data/scalars.json").read_text().splitlines())
    assert [record["step"] for record in records if record.get("clusters/infrared_matched")] == [0, 2, 4]


def test_report_shows_matched_clusters_without_labels(root, work_dir, run_cli, run_cli_expecting_error, tmp_path):
    out = tmp_path / "report.html"
    run_cli("visualize", work_dir / "final.pth", "--data-root", root, "--out", out)
    rows = out.read_text().split('<div class="cluster-match">')[1:]
    assert len(rows) == json.loads((work_dir / "vis_data/clusters.json").read_text())["match_count"] > 0
    for row in rows:
        assert list(dict.fromkeys(re.findall(r'title="train/(\w+)/', row))) == ["visible", "infrared"]
    assert 'id="scores"' not in out.read_text()

    moved = shutil.copy(work_dir / "final.pth", tmp_path)
    assert "nothing to report" in run_cli_expecting_error("visualize", moved, "--data-root", root, "--out", out)
    assert "no labeled images" in run_cli_expecting_error("test", moved, "--data-root", root)


def test_training_images_cannot_be_scored_under_labels(root, work_dir, run_cli_expecting_error, tmp_path):
    labeled = make_folder(tmp_path / "labeled")
    for old, new in (("train", "other"), ("test", "train"), ("other", "test")):
        (labeled / old).rename(labeled / new)
    assert "was trained on" in run_cli_expecting_error("test", work_dir / "final.pth", "--data-root", labeled)


@pytest.mark.parametrize("config", [RECIPE, pytest.param("pgm_r50_sysu", marks=pytest.mark.slow)])
def test_shuffled_identity_directories_change_no_cluster_and_no_weight(config, tmp_path, monkeypatch):
    original = make_folder(tmp_path / "original")
    shuffled = shutil.copytree(original, tmp_path / "shuffled")
    rng = np.random.default_rng(0)
    for directory in (shuffled / "train").iterdir():
        contents = {path: path.read_bytes() for path in sorted(directory.glob("*/*"))}
        for path, content in zip(contents, rng.permutation(np.array(list(contents.values()), object)), strict=True):
            path.write_bytes(content)
    next((shuffled / "train/visible").iterdir()).rename(shuffled / "train/visible/seen in one modality")

    relabel, clusterings = TrainLoader.relabel, []

    def record_labels(loader, labels):
        assert {(sample.person, sample.frame) for sample in loader.dataset} == {("", 0)}
        assert loader.num_classes == len(loader.dataset)
        checksums = [loader.cache.checksums[sample.path] for sample in loader.dataset]
        clusterings[-1].append(dict(zip(checksums, labels.tolist(), strict=True)))
        relabel(loader, labels)

    monkeypatch.setattr(TrainLoader, "relabel", record_labels)
    sections = {"dataset": {"_delete_": True, "type": "Folder", "root": "."}, "evaluator.protocol": "folder"}
    for root in (original, shuffled):
        clusterings.append([])
        train_tiny(config, root, tmp_path / f"{root.name}_run", **sections)
    assert clusterings[0] == clusterings[1]
    assert len(set(clusterings[0][-1].values())) > 4
    assert get_fingerprint(tmp_path / "original_run") == get_fingerprint(tmp_path / "shuffled_run")


@pytest.mark.parametrize("failed_iteration", [1, pytest.param(2, marks=pytest.mark.slow), 3])
def test_resume_is_bit_identical(failed_iteration, root, work_dir, tmp_path, monkeypatch):
    options = {"train_cfg.phases.cross": 2, "checkpoint.iterations": 1}
    run_step = PhasedTrainLoop.run_step

    def fail(loop, batches):
        if loop.iter == failed_iteration:
            raise InterruptedError
        return run_step(loop, batches)

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(PhasedTrainLoop, "run_step", fail)
        train_tiny(RECIPE, root, tmp_path, **options)
    train_tiny(RECIPE, root, tmp_path, **options)
    assert f"resuming after iteration {failed_iteration}" in (tmp_path / "train.log").read_text()
    assert get_fingerprint(tmp_path) == get_fingerprint(work_dir)


def test_too_few_clusters_at_the_start_name_the_cause_and_the_remedy(tmp_path):
    root = make_unlabeled(tmp_path / "data", test=False, loose=True)
    options = {"dataset.type": "Unlabeled", "model.clusterer.k1": 30, "model.clusterer.k2": 6}
    expected = r"24 visible images form 1 clusters and 0 outliers.*people merged.*`model.clusterer.k1` \(30\)"
    with pytest.raises(UserError, match=expected):
        train_tiny("adca_r50_sysu", root, tmp_path / "run", **options)


def test_too_few_clusters_later_keep_the_previous_clusters(root, tmp_path, monkeypatch):
    cluster, calls = ReciprocalMerging.__call__, []

    def fail_after_first_clustering(clusterer, features, tracklets):
        calls.append(None)
        return cluster(clusterer, features, tracklets) if len(calls) <= 2 else torch.full_like(tracklets, -1)

    monkeypatch.setattr(ReciprocalMerging, "__call__", fail_after_first_clustering)
    train_tiny(RECIPE, root, tmp_path)
    text = (tmp_path / "train.log").read_text()
    assert re.search(r"0 clusters and 24 outliers.*too few are similar.*margin.*previous clusters", text)
    first, second = re.findall(r"visible: (\d) clusters", text)
    assert first == second


@pytest.mark.parametrize(
    ("config", "options", "message"),
    [
        ("vit_quick_folder", {"dataset.type": "Unlabeled"}, "Baseline needs identity labels"),
        (RECIPE, {"split": "val"}, "has no identity labels for the split 'val'"),
        (RECIPE, {"train_cfg.val_interval": 1}, "the test identities must not select a checkpoint"),
        (RECIPE, {"checkpoint.save_best": "visible_to_infrared/mAP"}, "needs validation scores"),
        (RECIPE, {"model.backbone.depth": 5}, "at most the architecture's 4 layers; got 5"),
        (RECIPE, {"model.memory.momentum": 2}, "momentum=2"),
        ("pgm_r50_sysu", {"dataset.type": "Unlabeled", "model.clusterer.eps": 1}, "`eps` must be in (0, 1)"),
    ],
)
def test_invalid_settings_are_rejected(config, options, message, root, run_cli_expecting_error, tmp_path):
    arguments = to_cli_arguments(make_tiny_options(config) | options)
    assert message in run_cli_expecting_error("train", config, "--data-root", root, "--work-dir", tmp_path, *arguments)


def test_few_tracklets_are_not_matched_and_get_a_warning(root, tmp_path):
    small_root = shutil.copytree(root, tmp_path / "data")
    for directory in (small_root / "train").iterdir():
        for tracklet in sorted(directory.iterdir())[2:]:
            shutil.rmtree(tracklet)
    train_tiny(RECIPE, small_root, tmp_path / "run")
    text = (tmp_path / "run/train.log").read_text()
    assert set(re.findall(r"(\d+)% matched", text)) == {"0"}
    assert "Add footage of more people" in text
