"""However a run is stopped, it ends with the weights of one that never was."""

import json
import os
import random
import signal
import subprocess
import sys
from collections import Counter

import psutil
import pytest
import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

from agfreid.apis.train import train
from agfreid.checkpoint.format import Checkpoint
from tests.tiny import make_tiny_options, to_cli_arguments


@pytest.fixture(scope="module")
def run(synthetic_root):
    """Trains with --resume in another process, which signals itself if a event is given. Returns the exit code."""
    command = [sys.executable, "-m", "tests.engine.fatal_run"]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment) as server:

        def request(config, work_dir, options, event=None, count=0, number=signal.SIGKILL):
            arguments = ["train", config, "--data-root", str(synthetic_root), "--work-dir", str(work_dir), "--resume"]
            print(
                json.dumps([arguments + to_cli_arguments(options), event, count, number]),
                file=server.stdin,
                flush=True,
            )
            return int(server.stdout.readline())

        yield request


def assert_same_result(first, second):
    assert Checkpoint.load(first / "final.pth").fingerprint() == Checkpoint.load(second / "final.pth").fingerprint()
    assert (first / "scores.json").read_text() == (second / "scores.json").read_text()
    assert not [*first.rglob("*.partial"), *first.rglob("latest.pth")]


def get_next_stage(work_dir):
    """The part of the run that a resume would begin with."""
    if (work_dir / "final.pth").exists():
        return "test"
    stage = work_dir if (work_dir / "translator/final.pth").exists() else work_dir / "translator"
    if stage == work_dir and len(list(work_dir.glob("translator/fake_infrared/*/*.png"))) < 72:
        return "fakes"
    if not (stage / "latest.pth").exists():
        return f"{'G and F' if stage == work_dir else 'A'} 0"
    checkpoint = Checkpoint.load(stage / "latest.pth")
    phases = checkpoint.config["train_cfg"]["phases"]
    phase = min(checkpoint.training["iteration"] // checkpoint.config["train_cfg"]["epoch_length"], len(phases) - 1)
    return f"{'G and F' if stage == work_dir else 'A'} {phase}"


@pytest.mark.parametrize(("epoch_length", "minimum_kills"), [(2, 8), pytest.param(12, 30, marks=pytest.mark.slow)])
def test_kills_in_every_stage(run, epoch_length, minimum_kills, tmp_path):
    options = make_tiny_options("agf_se50_sysu", epoch_length) | {
        "checkpoint.iterations": 1 if epoch_length == 2 else 2
    }
    options["translator.param_scheduler"] = [{"type": "CosineAnnealingLR", "convert_to_iter_based": True, "end": 3}]
    assert run("agf_se50_sysu", tmp_path / "uninterrupted", options) == 0

    rng, kills, work_dir = random.Random(0), Counter(), tmp_path / "0"
    while kills["test"] < 1 + minimum_kills // 30:
        part = get_next_stage(work_dir)
        if part == "test":
            kill_point = "test", rng.randint(1, 2)
        elif part == "fakes":
            kill_point = "rename .png", rng.randint(17, 40) if kills[part] < 1 + minimum_kills // 30 else 0
            kill_point = kill_point if kill_point[1] else ("step", 2)
        else:
            kill_point = rng.choice([("step", rng.randint(2, 3)), ("checkpoint write", 2), ("rename .pth", 2)])
            # Module A's last steps would otherwise run on through the fakes, and G and F's through the test.
            kill_point = {"A 2": ("rename .png", 5), "G and F 1": ("test", 1)}.get(
                part if is_nearly_done(work_dir) else "", kill_point
            )
        assert (
            run("agf_se50_sysu", work_dir, options | {"loader.workers": rng.randint(0, 3)}, *kill_point)
            == -signal.SIGKILL
        )
        kills[part] += 1
        work_dir = work_dir.rename(tmp_path / str(kills.total()))

    assert run("agf_se50_sysu", work_dir, options) == 0
    assert_same_result(work_dir, tmp_path / "uninterrupted")
    print(kills.total(), "kills:", dict(kills))
    assert kills.total() >= minimum_kills
    assert set(kills) == {"A 0", "A 1", "A 2", "fakes", "G and F 0", "G and F 1", "test"}


def is_nearly_done(work_dir):
    for latest in work_dir.rglob("latest.pth"):
        checkpoint = Checkpoint.load(latest)
        schedule = checkpoint.config["train_cfg"]
        total = sum(schedule["phases"].values()) * schedule["epoch_length"]
        if total - checkpoint.training["iteration"] <= checkpoint.config["checkpoint"]["iterations"]:
            return True
    return False


@pytest.mark.parametrize(
    ("config", "number"),
    [
        ("caj_r50_sysu", signal.SIGTERM),
        ("deen_r50_sysu", signal.SIGINT),
        ("vit_quick_sysu", signal.SIGTERM),
        *(
            pytest.param(config, signal.SIGTERM, marks=pytest.mark.slow)
            for config in ["dns_r50_sysu", "saai_r50_sysu", "pmt_vit_sysu"]
        ),
    ],
)
def test_a_signal_saves_and_then_exits(run, config, number, tmp_path):
    options = make_tiny_options(config)
    options |= {key: 3 for key in options if key.startswith("train_cfg.phases.")}
    assert run(config, tmp_path / "uninterrupted", options) == 0
    assert run(config, tmp_path / "stopped", options, "step", 3, number) == 128 + number
    assert Checkpoint.load(tmp_path / "stopped/latest.pth").training["iteration"] == 3
    assert run(config, tmp_path / "stopped", options) == 0
    assert_same_result(tmp_path / "stopped", tmp_path / "uninterrupted")


@pytest.mark.slow
@pytest.mark.parametrize("config", ["adca_r50_sysu", "pgm_r50_sysu", "vit_quick_unlabeled_sysu"])
def test_kills_keep_the_clusters_and_the_memory(run, config, tmp_path):
    options = make_tiny_options(config, 3) | {"checkpoint.iterations": 1}
    options |= {"train_cfg.phases.cross": 2 if "train_cfg.phases.intra" in options else 3}
    assert run(config, tmp_path / "uninterrupted", options) == 0
    for iteration, step_count in ((2, 3), (3, 2), (7, 5)):  # in an epoch, at a phase's end, and in an odd epoch
        assert run(config, tmp_path / "killed", options, "step", step_count) == -signal.SIGKILL
        assert Checkpoint.load(tmp_path / "killed/latest.pth").training["iteration"] == iteration
    assert run(config, tmp_path / "killed", options) == 0
    assert_same_result(tmp_path / "killed", tmp_path / "uninterrupted")


def test_checkpoints_come_by_time_too(run, tmp_path):
    options = make_tiny_options("agw_r50_sysu", 4) | {"checkpoint.minutes": 1e-6}
    assert run("agw_r50_sysu", tmp_path, options, "step", 3) == -signal.SIGKILL
    assert Checkpoint.load(tmp_path / "latest.pth").training["iteration"] == 2


def test_the_seed_decides_the_weights(synthetic_root, get_trained_run, tmp_path):
    options = make_tiny_options("agw_r50_sysu") | {"loader.cache_gb": 0}
    for seed in (0, 1):
        train(
            "agw_r50_sysu",
            data_root=synthetic_root,
            work_dir=tmp_path,
            overwrite=True,
            device="cpu",
            options=options | {"randomness.seed": seed},
        )
        actual, expected = (
            Checkpoint.load(directory / "final.pth").fingerprint() for directory in (tmp_path, get_trained_run("agw"))
        )
        assert (actual == expected) == (seed == 0)


@pytest.mark.slow
def test_memory_and_open_files_stay_flat(synthetic_root, tmp_path):
    readings = {}

    @HOOKS.register_module(force=True)
    class ResourceHook(Hook):
        def after_train_iter(self, runner, batch_idx, data_batch, outputs):
            readings[batch_idx] = psutil.Process().memory_info().rss, psutil.Process().num_fds()

    small = {"model.backbone.arch": "ResNet", "model.backbone.depth": 18, "model.backbone.num_stages": 2}
    options = (
        make_tiny_options("jsia_r50_sysu", 1100) | small | {"train_cfg.phases.warmup": 0, "train_cfg.phases.joint": 2}
    )
    options |= {"custom_hooks": [{"type": "ResourceHook"}], "checkpoint.iterations": 100, "log.seconds": 0}
    train("jsia_r50_sysu", data_root=synthetic_root, work_dir=tmp_path, options=options)
    (early, early_files), (late, late_files) = readings[150], readings[2150]
    print(f"{early / 1e6:.0f} MB and {early_files} files, then {late / 1e6:.0f} MB and {late_files} files")
    assert late - early < 20e6
    assert late_files == early_files
    assert torch.load(tmp_path / "final.pth")["training"] is None
