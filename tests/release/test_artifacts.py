"""Files that version 0.1.0 wrote can be opened, resumed and searched."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import agfreid
from agfreid.checkpoint.format import Checkpoint
from agfreid.engine.loops import PhasedTrainLoop

pytestmark = pytest.mark.slow

FINISHED_RUNS = ["agf", "jsia", "aligngan", "agw", "caj", "deen", "vit", "one_pass_epochs"]


@pytest.fixture(scope="module")
def artifact_directory(release_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("artifacts")
    environment = os.environ | {"PYTHONPATH": str(release_directory), "OMP_NUM_THREADS": "1"}
    script = Path(__file__).with_name("write_artifacts.py")
    subprocess.run([sys.executable, script], cwd=directory, env=environment, check=True)
    return directory


@pytest.fixture(autouse=True)
def enter_artifact_directory(artifact_directory, monkeypatch):
    monkeypatch.chdir(artifact_directory)


@pytest.fixture
def step_iterations(monkeypatch):
    """The 0-based iteration of each training step, by work directory."""
    iterations = {}
    run_step = PhasedTrainLoop.run_step

    def record_and_run_step(loop, data):
        iterations.setdefault(loop.runner.directory.path, []).append(loop.iter)
        return run_step(loop, data)

    monkeypatch.setattr(PhasedTrainLoop, "run_step", record_and_run_step)
    return iterations


def read_json(path):
    return json.loads(Path(path).read_text())


def resume_copy(name, work_dir):
    shutil.copytree(name, work_dir, dirs_exist_ok=True)
    return agfreid.train(**read_json(f"{name}.json"), data_root="data", work_dir=work_dir, device="cpu", resume=True)


def assert_same_features(model, name):
    with np.load(f"{name}.npz") as expected:
        for modality, camera in {"visible": "cam1", "infrared": "cam3"}.items():
            features = model.embed(sorted(Path("data", camera).glob("*/*.jpg")), modality)
            np.testing.assert_allclose(features, expected[modality], rtol=0, atol=1e-5)


def read_last_iteration(work_dir):
    return json.loads(Path(work_dir, "vis_data/scalars.json").read_text().splitlines()[-1])["step"]


@pytest.mark.parametrize("name", FINISHED_RUNS)
def test_checkpoint_gives_the_same_fingerprint_and_features(name):
    model = agfreid.load_model(f"{name}/final.pth", "cpu")
    with np.load(f"{name}.npz") as expected:
        assert model.fingerprint == expected["fingerprint"]
    assert_same_features(model, name)


@pytest.mark.parametrize("name", FINISHED_RUNS)
def test_finished_run_gives_the_same_scores_without_training(name, step_iterations, tmp_path):
    scores = resume_copy(name, tmp_path)
    expected = {key: value for key, value in read_json(f"{name}/scores.json").items() if key != "note"}
    assert {key: scores[key] for key in expected} == pytest.approx(expected)
    assert step_iterations == {}


@pytest.mark.parametrize(
    ("name", "uninterrupted_name"),
    [
        ("agf_in_translator", "agf"),
        ("agf_in_main_stage", "agf"),
        ("one_pass_epochs_in_main_stage", "one_pass_epochs"),
        *[(f"{name}_interrupted", name) for name in ("aligngan", "caj", "deen", "vit")],
    ],
)
def test_resumed_run_equals_an_uninterrupted_one(name, uninterrupted_name, step_iterations, tmp_path):
    (latest,) = Path(name).rglob("latest.pth")
    stage = latest.parent.relative_to(name)
    resume_copy(name, tmp_path)
    start = Checkpoint.load(latest).training["iteration"]
    assert step_iterations[tmp_path / stage] == list(range(start, read_last_iteration(uninterrupted_name / stage)))
    assert_same_features(agfreid.load_model(tmp_path / "final.pth", "cpu"), uninterrupted_name)


def test_stage_that_had_not_started_excludes_translated_images_from_its_epoch(step_iterations, tmp_path):
    resume_copy("one_pass_epochs_in_translator", tmp_path)
    epoch_length = 72 // 4 + 1  # 72 real visible images, 4 per batch
    assert step_iterations == {tmp_path / "translator": [3, 4, 5], tmp_path: list(range(2 * epoch_length))}


def test_gallery_and_calibration_give_the_same_matches(run_cli, tmp_path):
    gallery = shutil.copytree("site.gallery", tmp_path / "site.gallery")
    search_options = ["--top", 1000, "--calibration", "held_out.npz", "--false-accepts", 0.1]
    run_cli(
        "search", gallery, "data/cam3/0001", "--modality", "infrared", *search_options, "--out", tmp_path / "x.json"
    )
    result = read_json(tmp_path / "x.json")
    expected = read_json("found.json")
    assert result.keys() >= expected.keys()
    assert result["searched"] == expected["searched"]
    assert {key: result["threshold"][key] for key in expected["threshold"]} == pytest.approx(expected["threshold"])
    for match, expected_match in zip(result["matches"], expected["matches"], strict=True):
        assert {key: match[key] for key in expected_match} == pytest.approx(expected_match, abs=1e-5)

    assert "Embedded 0 " in run_cli("index", "agf/final.pth", "data/cam4", gallery, "--modality", "visible")
    assert "Embedded 28 " in run_cli("index", "agf/final.pth", "data/cam2", gallery, "--modality", "visible")


def test_features_file_gives_the_same_scores():
    scores = agfreid.evaluate("held_out.npz", "sysu-official", "data/exp/rand_perm_cam.mat")
    expected = {key: value for key, value in read_json("agf/scores.json").items() if key != "note"}
    assert {key: scores[key] for key in expected} == pytest.approx(expected)
