"""One contract for every shipped config."""

import copy

import pytest
import torch
from mmengine.hooks import ParamSchedulerHook

from agfreid.analysis.benchmark import build_noise_runner
from agfreid.apis.train import train
from agfreid.config import load_config
from agfreid.config.paths import SHIPPED_CONFIG_DIRECTORY
from agfreid.engine.inference import load_model
from agfreid.engine.loops import PhasedTrainLoop
from agfreid.structures.modality import Modality
from tests.datasets.dataset_builders import MAKERS, make_unlabeled
from tests.tiny import SIZE, make_tiny_options

CONFIGS = sorted(path.stem for path in SHIPPED_CONFIG_DIRECTORY.glob("[!_]*/*.py") if path.parent.name != "studies")


@pytest.fixture(scope="module")
def dataset_roots(tmp_path_factory, synthetic_root):
    makers = MAKERS | {"unlabeled": make_unlabeled}
    return {name: make(tmp_path_factory.mktemp(name) / "data") for name, make in makers.items()} | {
        "sysu": synthetic_root
    }


@pytest.mark.parametrize("config", [name for name in CONFIGS if "_no_a_" not in name])
def test_training_updates_every_parameter_and_checkpoint_reloads(
    config, dataset_roots, get_trained_run, tmp_path, monkeypatch
):
    cfg, options = load_config(config), make_tiny_options(config)
    if cfg["translator"]:  # module A has its own configs here, and runs inside another in test_train.py
        options = {key: value for key, value in options.items() if not key.startswith("translator.")}
        options["translator"] = (
            str(get_trained_run("aligngan") / "final.pth") if cfg["dataset"]["type"] != "SYSU" else None
        )
    runs, run_loop = [], PhasedTrainLoop.run

    def record_and_run(loop):
        runs.append((copy.deepcopy(loop.runner.model), loop.runner.model))
        run_loop(loop)

    monkeypatch.setattr(PhasedTrainLoop, "run", record_and_run)
    root = dataset_roots[cfg["dataset"]["type"].lower()]
    scores = train(config, data_root=root, work_dir=tmp_path, device="cpu", options=options)
    assert any(key.endswith("/rank1") for key in scores)

    ((before, after),) = runs
    pairs = zip(before.named_parameters(), after.parameters(), strict=True)
    # A normalization layer cancels the preceding bias, whose gradient is zero up to rounding.
    redundant_biases = ("W.0.bias", "image.2.bias", "image.5.bias", "joint.0.bias", "joint.3.bias", "bottleneck.0.bias")
    unchanged_names = [name for (name, old), new in pairs if old.requires_grad and torch.equal(old, new)]
    assert [name for name in unchanged_names if not name.endswith(redundant_biases)] == []

    images, reloaded = torch.randint(256, (2, 3, *SIZE), dtype=torch.uint8), load_model(tmp_path / "final.pth", "cpu")
    for modality in Modality:
        with torch.no_grad():
            torch.testing.assert_close(
                reloaded.network.embed(images, modality), after.eval().embed(images, modality), atol=1e-4, rtol=0
            )


@pytest.mark.parametrize("config", [name for name in CONFIGS if "_no_a_" in name])
def test_variant_without_module_a_differs_only_in_the_translator(config):
    with_translator = load_config(config.replace("_no_a", ""))
    assert with_translator["translator"]
    assert load_config(config) == with_translator | {"translator": None}


@pytest.mark.parametrize(
    ("config", "expected_factors"),
    [
        ("agf_se50_sysu", {0: 1, 629: 1, 630: 0.1}),
        ("aligngan_r50_sysu", {199: 1, 200: 0.1}),
        ("aligngan_small_sysu", {38: 1, 39: 0.1}),
        ("agf_small_sysu", {13: 1, 25: 0.015}),
        ("agw_r50_sysu", {0: 0.1, 4: 0.5, 19: 1, 20: 0.1, 50: 0.01}),
        ("caj_r50_sysu", {0: 0.1, 20: 0.1, 99: 0.01}),
        ("deen_r50_sysu", {0: 0.1, 79: 0.1, 80: 0.01}),
        ("dns_r50_sysu", {0: 1e-4, 8: 0.508, 16: 1, 58: 0.499, 99: 0.009}),
        ("saai_r50_sysu", {0: 0.1, 4: 0.5, 79: 1, 80: 0.1, 120: 0.01}),
        ("pmt_vit_sysu", {0: 0.34, 12: 0.48, 23: 0.007}),
        ("adca_r50_sysu", {19: 1, 20: 0.1, 49: 0.01, 50: 1, 70: 0.1, 90: 0.01}),
        ("pgm_r50_regdb", {9: 1, 10: 0.1, 29: 0.01, 30: 1, 40: 0.1, 50: 0.01}),
        ("vit_base_sysu", {0: 0.01, 2: 1, 13: 0.5, 23: 0.005}),
        ("vit_quick_sysu", {0: 0.01, 2: 1, 13: 0.5}),
    ],
)
def test_shipped_schedule_scales_the_learning_rate(config, expected_factors, tmp_path):
    schedule_keys = ("param_scheduler", "train_cfg.phases", "translator")
    options = {key: value for key, value in make_tiny_options(config, 4).items() if not key.startswith(schedule_keys)}
    runner = build_noise_runner(load_config(config, options), torch.device("cpu"), tmp_path)
    hook, factors = ParamSchedulerHook(), []
    for _ in range(runner.max_epochs):
        factors.append(runner.optim_wrapper["head"].param_groups[0]["lr"] / 1e-3)
        for _ in range(4):
            hook.after_train_iter(runner, 0)
        hook.after_train_epoch(runner)
    assert {epoch: factors[epoch] for epoch in expected_factors} == pytest.approx(expected_factors, abs=2e-3)
