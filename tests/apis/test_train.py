import errno
import json
import shutil
from collections import Counter
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from mmengine.visualization import LocalVisBackend

from agfreid.apis.train import train
from agfreid.checkpoint.format import Checkpoint
from agfreid.datasets import cache
from agfreid.datasets.layouts import SYSU
from agfreid.engine.loops import PhasedTrainLoop
from agfreid.models.losses import CrossEntropy
from agfreid.models.methods import Baseline
from tests.datasets.dataset_builders import make_folder
from tests.tiny import make_tiny_options, to_cli_arguments


def make_train_arguments(config, root, work_dir, *extra_arguments, **options):
    return [
        "train",
        config,
        "--data-root",
        root,
        "--work-dir",
        work_dir,
        *extra_arguments,
        *to_cli_arguments(make_tiny_options(config) | options),
    ]


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file() and path.name != ".lock"}


def test_one_command_runs_every_stage(run_cli, synthetic_root, tmp_path):
    before = read_files(synthetic_root)
    backends = {"visualizer.vis_backends": [{"type": "LocalVisBackend"}, {"type": "TensorboardVisBackend"}]}
    table = run_cli(*make_train_arguments("agf_se50_sysu", synthetic_root, tmp_path, **backends))
    scores = json.loads((tmp_path / "scores.json").read_text())
    for setting in ("all_single", "all_multi", "indoor_single", "indoor_multi"):
        assert setting in table
        assert f"{scores[f'{setting}/mAP']:.2f}" in table
    for stage in (tmp_path, tmp_path / "translator"):
        assert list(stage.glob("vis_data/vis_image/generated_*.png"))
        assert list(stage.glob("vis_data/events.out.tfevents*"))
        assert "loss/cycle" in (stage / "vis_data/scalars.json").read_text()
    assert "Module A pixel_warmup" in (tmp_path / "train.log").read_text()
    assert read_files(synthetic_root) == before


@pytest.mark.parametrize("split", ["test", "val"])
def test_training_and_translation_exclude_scored_identities(split, synthetic_root, tmp_path, monkeypatch):
    """Every pixel that a network sees comes through `ImageCache.load_batch`."""
    loaded_batches = []
    decode_counts = Counter()
    load_batch = cache.ImageCache.load_batch
    read_image = cache.read_image

    def record_batch(self, paths, resize):
        paths = list(paths)
        loaded_batches.append(((tmp_path / "translator/final.pth").exists() + (tmp_path / "final.pth").exists(), paths))
        return load_batch(self, paths, resize)

    monkeypatch.setattr(cache.ImageCache, "load_batch", record_batch)
    monkeypatch.setattr(cache, "read_image", lambda path: decode_counts.update([path]) or read_image(path))
    train(
        "agf_se50_sysu",
        data_root=synthetic_root,
        work_dir=tmp_path,
        split=split,
        options=make_tiny_options("agf_se50_sysu", 8),
    )

    split_ids = {
        part: set(map(int, (synthetic_root / f"exp/{part}_id.txt").read_text().split(",")))
        for part in ("train", "val", "test")
    }
    train_ids = split_ids["train"] | (split_ids["val"] if split == "test" else set())
    person_ids_by_stage = [
        {int(Path(path).parent.name) for batch_stage, paths in loaded_batches if batch_stage == stage for path in paths}
        for stage in range(3)
    ]
    assert person_ids_by_stage == [train_ids, train_ids, split_ids[split]]
    fakes = list(tmp_path.glob("translator/fake_infrared/*/*.png"))
    assert len(fakes) == sum(int(path.parent.name) in train_ids for path in synthetic_root.glob("cam[1245]/*/*.jpg"))
    assert any(path in map(str, fakes) for _, paths in loaded_batches for path in paths)
    assert set(decode_counts.values()) == {1}


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("modle.type", "Did you mean 'model'"),
        ("model.backbone.dept", "dept"),
        ("model.generater", "Did you mean 'model.generator'"),
        ("model.losses.triplet.margn", "Did you mean 'model.losses.triplet.margin'"),
        ("batches.reid.sampler.peple", "Did you mean 'batches.reid.sampler.people'"),
        ("optim_wrapper.head.optimizer.lrr", "lrr"),
        ("optim_wrapper.haed", "Did you mean 'optim_wrapper.head'"),
        ("train_cfg.max_iters", "train_cfg.max_iters"),
        ("train_cfg.phases.jiont", "Did you mean 'train_cfg.phases.joint'"),
        ("param_scheduler.0.gama", "gama"),
        ("randomness.sed", "Did you mean 'randomness.seed'"),
        ("evaluator.protocl", "Did you mean 'evaluator.protocol'"),
        ("translator.train_cfg.epoch_lenght", "epoch_length"),
        ("translator.modle", "'translator': Unknown config key 'modle'. Did you mean 'model'"),
    ],
)
def test_misspelled_key_stops_before_any_training(option, message, run_cli_expecting_error, synthetic_root, tmp_path):
    assert message in run_cli_expecting_error(
        *make_train_arguments("agf_se50_sysu", synthetic_root, tmp_path, **{option: 1})
    )
    assert not read_files(tmp_path)


@pytest.mark.parametrize(
    ("config", "options", "message"),
    [
        ("agf_se50_sysu", {"model.losses.triplet.margin": [0, 3]}, "joint step"),
        ("agf_se50_sysu", {"translator.model.head.dropout": 7}, "In module A"),
        ("agw_r50_sysu", {"translator": "agw_r50_sysu"}, "must name a config of AlignGAN"),
        ("agw_r50_sysu", {"optim_wrapper.head.clip_grad": {"maxnorm": 1}}, "maxnorm"),
        ("agw_r50_sysu", {"optim_wrapper.head.paramwise_cfg": {"custom_key": {}}}, "custom_keys"),
        ("agw_r50_sysu", {"visualizer.vis_backends": [{"type": "WandbVisBackend"}]}, "pip install wandb"),
        ("agw_r50_sysu", {"model.non_local": (0, 0, 0, 0, 1)}, "the backbone has 4 stages"),
        ("vit_quick_sysu", {"model.two_stems": True}, "`two_stems` needs a stem with parameters"),
        ("deen_r50_sysu", {"test.size": (72, 36)}, "test step"),
    ],
)
def test_invalid_value_stops_before_any_training(
    config, options, message, run_cli_expecting_error, synthetic_root, tmp_path
):
    assert message in run_cli_expecting_error(*make_train_arguments(config, synthetic_root, tmp_path, **options))
    assert not read_files(tmp_path)


@pytest.mark.parametrize(
    "name",
    [
        "settings.json",
        "train.log",
        "scores.json",
        "best.pth",
        "iter_5.pth",
        "vis_data/notes.txt",
        "translator/vis_data/notes.txt",
        "translator/fake_infrared/0001/mine.png",
    ],
)
def test_train_rejects_work_dir_with_foreign_file(name, run_cli_expecting_error, synthetic_root, tmp_path):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("mine")
    options = {"train_cfg.val_interval": 1, "checkpoint.save_best": "all_single/mAP", "checkpoint.max_keep": 2}
    command = make_train_arguments(
        "agf_se50_sysu", synthetic_root, tmp_path, "--overwrite", "--split", "val", **options
    )
    assert "no run wrote" in run_cli_expecting_error(*command)
    assert read_files(tmp_path) == {tmp_path / name: b"mine"}


def test_overwrite_keeps_foreign_files_and_reports_only_its_own_losses(
    run_cli, synthetic_root, get_trained_run, tmp_path
):
    work_dir = shutil.copytree(get_trained_run("agf"), tmp_path / "run")
    (work_dir / "best.pth").write_text("mine")
    run_cli(*make_train_arguments("agw_r50_sysu", synthetic_root, work_dir, "--overwrite"))
    assert (work_dir / "best.pth").read_text() == "mine"
    plots = tmp_path / "plots"
    run_cli(
        "visualize",
        work_dir / "final.pth",
        "--data-root",
        synthetic_root,
        "--out",
        tmp_path / "r.html",
        "--plots",
        plots,
    )
    assert {path.stem for path in plots.glob("*loss*")} == {"loss_identity", "loss_triplet"}


def test_train_rejects_test_images_copied_from_training(run_cli_expecting_error, tmp_path):
    root = make_folder(tmp_path / "data")
    shutil.copytree(next((root / "train/visible").iterdir()), root / "test/visible/renamed")
    assert "is a copy of" in run_cli_expecting_error(*make_train_arguments("agw_r50_folder", root, tmp_path / "run"))


def test_quick_recipe_trains_on_two_identities(tmp_path):
    root = make_folder(tmp_path / "data")
    for modality in ("visible", "infrared"):
        for directory in sorted((root / "train" / modality).iterdir())[2:]:
            shutil.rmtree(directory)
    options = {key: value for key, value in make_tiny_options("vit_quick_folder").items() if "sampler" not in key}
    train("vit_quick_folder", data_root=root, work_dir=tmp_path / "run", options=options)
    assert Checkpoint.load(tmp_path / "run/final.pth").num_classes == 2


def test_full_disk_between_checkpoints_is_one_message(run_cli_expecting_error, synthetic_root, tmp_path, monkeypatch):
    def fail_to_write(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(LocalVisBackend, "_dump", fail_to_write)
    assert "No space left on device" in run_cli_expecting_error(
        *make_train_arguments("agw_r50_sysu", synthetic_root, tmp_path)
    )


def test_invalid_input_modifies_no_file_even_with_overwrite(
    run_cli_expecting_error, synthetic_root, get_trained_run, tmp_path, monkeypatch
):
    work_dir = shutil.copytree(get_trained_run("agf"), tmp_path / "run")
    root = shutil.copytree(synthetic_root, tmp_path / "data")
    before = read_files(work_dir)

    def train_expecting_error(*extra_arguments, root=root, **options):
        message = run_cli_expecting_error(
            *make_train_arguments("agf_se50_sysu", root, work_dir, *extra_arguments, **options)
        )
        assert read_files(work_dir) == before
        return message

    def raise_connection_error(*arguments, **options):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", raise_connection_error)
    assert "--overwrite" in train_expecting_error()
    assert str(tmp_path / "nowhere") in train_expecting_error("--overwrite", root=tmp_path / "nowhere")
    assert "model.backbone.pretrained" in train_expecting_error(
        "--overwrite", **{"model.backbone.pretrained": "hf://no/model"}
    )
    assert "sampler.people" in train_expecting_error("--overwrite", **{"batches.reid.sampler.people": 1})
    assert "would remove" in train_expecting_error("--overwrite", load_from=str(work_dir / "final.pth"))
    with FileLock(work_dir / ".lock"):
        assert "Another run" in train_expecting_error("--resume")
    corrupt_path = Path(SYSU(root).split().scored[-1].path)
    corrupt_path.write_bytes(corrupt_path.read_bytes()[:400])
    assert str(corrupt_path) in train_expecting_error("--overwrite")
    assert "only ever read" in run_cli_expecting_error(*make_train_arguments("agf_se50_sysu", root, root / "run"))


def test_resume_lists_changed_settings(run_cli_expecting_error, synthetic_root, get_trained_run, tmp_path):
    work_dir = shutil.copytree(get_trained_run("agf"), tmp_path / "run")
    root = shutil.copytree(synthetic_root, tmp_path / "data")
    message = run_cli_expecting_error(
        *make_train_arguments("agf_se50_sysu", root, work_dir, "--resume", **{"param_scheduler.0.gamma": 0.3})
    )
    assert "param_scheduler.0.gamma was 0.5 and is now 0.3" in message
    first, second = (Path(sample.path) for sample in SYSU(root).split().train[:2])
    shutil.copy(first, second)
    assert "training images" in run_cli_expecting_error(
        *make_train_arguments("agf_se50_sysu", root, work_dir, "--resume")
    )


def test_module_a_is_reused_only_while_unchanged(run_cli, synthetic_root, get_trained_run, tmp_path):
    work_dir = shutil.copytree(get_trained_run("agf"), tmp_path / "run")
    (work_dir / "notes.txt").write_text("mine")
    translator_files = read_files(work_dir / "translator")
    run_cli(
        *make_train_arguments(
            "agf_se50_sysu", synthetic_root, work_dir, "--overwrite", **{"optim_wrapper.head.optimizer.lr": 0.1}
        )
    )
    assert read_files(work_dir / "translator") == translator_files
    assert Checkpoint.load(work_dir / "final.pth").config["optim_wrapper"]["head"]["optimizer"]["lr"] == 0.1
    run_cli(
        *make_train_arguments(
            "agf_se50_sysu", synthetic_root, work_dir, "--overwrite", **{"translator.train_cfg.epoch_length": 3}
        )
    )
    fakes = {path: old for path, old in translator_files.items() if path.parent.parent.name == "fake_infrared"}
    assert len(fakes) == 72
    assert all(path.read_bytes() != old for path, old in fakes.items())
    assert (work_dir / "notes.txt").read_text() == "mine"


def test_finished_translator_gives_the_same_model_and_cannot_leak(
    run_cli_expecting_error, synthetic_root, get_trained_run, tmp_path
):
    options = {
        key: value for key, value in make_tiny_options("agf_se50_sysu").items() if not key.startswith("translator.")
    }
    options["translator"] = str(get_trained_run("agf") / "translator/final.pth")
    train("agf_se50_sysu", data_root=synthetic_root, work_dir=tmp_path / "a", device="cpu", options=options)
    actual, expected = (
        Checkpoint.load(directory / "final.pth") for directory in (tmp_path / "a", get_trained_run("agf"))
    )
    assert actual.fingerprint() == expected.fingerprint()
    command = ["train", "agf_se50_sysu", "--data-root", synthetic_root, "--work-dir", tmp_path / "b", "--split", "val"]
    assert "was trained on 3 of the identities" in run_cli_expecting_error(*command, *to_cli_arguments(options))


@pytest.mark.parametrize("non_finite_value", ["loss 'identity'", "gradient of 'trunk'"])
def test_non_finite_value_never_reaches_the_weights(
    non_finite_value, run_cli_expecting_error, synthetic_root, tmp_path, monkeypatch
):
    methods = []
    step = PhasedTrainLoop.run_step
    monkeypatch.setattr(
        PhasedTrainLoop, "run_step", lambda loop, data: methods.append(loop.runner.model) or step(loop, data)
    )

    def compute_non_finite_loss(self, batch):
        zero = batch.logits.sum() * 0
        return zero if len(methods) < 2 else zero / zero if "loss" in non_finite_value else zero.sqrt()

    monkeypatch.setattr(CrossEntropy, "forward", compute_non_finite_loss)
    message = run_cli_expecting_error(
        *make_train_arguments("agw_r50_sysu", synthetic_root, tmp_path, **{"checkpoint.iterations": 1})
    )
    assert f"iteration 2: the {non_finite_value} is not finite" in message
    saved = Checkpoint.load(tmp_path / "latest.pth").state_dict
    assert all(torch.equal(value.cpu(), saved[name]) for name, value in methods[0].named_parameters())


def test_out_of_memory_error_names_the_settings_to_change(
    run_cli_expecting_error, synthetic_root, tmp_path, monkeypatch
):
    monkeypatch.setattr(Baseline, "identity_step", lambda *arguments, **batches: torch.empty(2**60, dtype=torch.uint8))
    assert "model.backbone.recompute" in run_cli_expecting_error(
        *make_train_arguments("agw_r50_sysu", synthetic_root, tmp_path)
    )


@pytest.mark.parametrize("config", ["agf_se50_sysu", "deen_r50_sysu", "vit_quick_sysu"])
def test_bfloat16_networks_keep_float32_losses(config, synthetic_root, tmp_path, monkeypatch):
    observations = set()
    forward = CrossEntropy.forward

    def record_dtypes(self, batch):
        rounded = torch.equal(batch.logits, batch.logits.bfloat16().float())
        observations.add((rounded, batch.logits.dtype, torch.is_autocast_enabled(batch.logits.device.type)))
        return forward(self, batch)

    monkeypatch.setattr(CrossEntropy, "forward", record_dtypes)
    options = make_tiny_options(config, 1) | {"precision": "bfloat16"}
    train(config, data_root=synthetic_root, work_dir=tmp_path, options=options)
    assert observations == {(True, torch.float32, False)}


@pytest.mark.parametrize(("source", "extra_key"), [("agw", "trunk.non_local.1.0.g.weight"), ("jsia", None)])
def test_fine_tuning_keeps_the_network_and_reinitializes_the_classifier(source, extra_key, get_trained_run, tmp_path):
    start = Checkpoint.load(get_trained_run(source) / "final.pth")
    options = make_tiny_options("agw_r50_folder") | {
        "load_from": start.path,
        "model.backbone.pretrained": "hf://not/needed",
    }
    options |= {f"optim_wrapper.{part}.optimizer.lr": 0.0 for part in ("trunk", "head")}
    stage_count = start.config["model"]["backbone"].get("num_stages", 4)
    options |= {"model.backbone.num_stages": stage_count, "model.non_local": (0, 2, 3, 0)[:stage_count]}
    train("agw_r50_folder", data_root=make_folder(tmp_path / "data"), work_dir=tmp_path / "run", options=options)
    tuned = Checkpoint.load(tmp_path / "run/final.pth")
    old = {name.removeprefix("trunk."): value for name, value in start.state_dict.items()}
    for name in filter(None, (f"trunk.backbone.stages.{stage_count - 1}.2.conv3.weight", extra_key)):
        assert torch.equal(tuned.state_dict[name], old[name.removeprefix("trunk.")])
    stem = "infrared_stem.conv1.weight" if extra_key else "backbone.stem.conv1.weight"
    assert torch.equal(tuned.state_dict["trunk.infrared_stem.conv1.weight"], old[stem])
    assert (start.num_classes, tuned.num_classes) == (9, 8)
    assert [record["dataset"] for record in tuned.trained_on] == ["sysu", "folder"]


@pytest.mark.parametrize("config", ["agf_se50_regdb", "agw_r50_regdb"])
def test_regdb_recipe_trains_on_real_thermal_images_and_rejects_another_trial(
    config, run_cli, run_cli_expecting_error, shared, tmp_path
):
    root = shared / "data/m3svd_regdb"
    table = run_cli(*make_train_arguments(config, root, tmp_path))
    assert "visible_to_infrared" in table and "infrared_to_visible" in table
    options = to_cli_arguments(make_tiny_options(config) | {"dataset.trial": 2})
    assert "trial" in run_cli_expecting_error("test", config, tmp_path / "final.pth", "--data-root", root, *options)
