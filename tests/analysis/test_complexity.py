import json

import pytest

from agfreid.analysis.complexity import compute_complexity
from agfreid.config import load_config
from tests.tiny import CONFIGS, make_tiny_options


def analyze_tiny_model(method, overrides=None):
    return compute_complexity(load_config(CONFIGS[method], make_tiny_options(CONFIGS[method]) | (overrides or {})))


@pytest.mark.slow
def test_resnet50_matches_torchvision_metadata(run_cli):
    from torchvision.models import ResNet50_Weights

    options = ["model.two_stems=False", "model.non_local=()", "model.backbone.last_stride=2", "test.size=(224,224)"]
    result = json.loads(run_cli("analyze", "agw_r50_sysu", "--json", "--cfg-options", *options))
    metadata = ResNet50_Weights.DEFAULT.meta
    assert result["parameters"] == metadata["num_params"] - 2049 * 1000 + 2 * 2048  # no classifier; the BN neck
    assert result["flops"] + 2048 * 1000 == pytest.approx(metadata["_ops"] * 1e9, abs=1e6)


def test_transformer_matches_its_closed_form(run_cli):
    backbone = dict(type="TIMMBackbone", model_name="vit_tiny_patch16_224", embed_dim=8, depth=2, num_heads=2)
    command = ["analyze", "vit_quick_sysu", "--cfg-options", f"model.backbone={backbone}", "test.size=(64,32)"]
    result = json.loads(run_cli(*command, "model.mirror=False", "--json"))
    token_count, width = 4 * 2 + 1, 8
    layer_flops = 12 * token_count * width**2 + 2 * token_count**2 * width
    assert result["flops"] == 64 * 32 * 3 * width + 2 * layer_flops
    assert "64x32, and its horizontal flip" in run_cli(*command, "model.mirror=True")


def test_counts_cover_only_the_inference_network():
    one_stem = analyze_tiny_model("agw", {"model.two_stems": False, "model.non_local": ()})
    two_stems = analyze_tiny_model("agw", {"model.non_local": (), "model.mirror": True})
    assert two_stems.parameters == one_stem.parameters + 8 * (3 * 7 * 7 + 2)
    assert two_stems.flops == 2 * one_stem.flops
    assert analyze_tiny_model("jsia", {"model.backbone.num_stages": 4}).parameters == one_stem.parameters
    aligngan = analyze_tiny_model("aligngan")
    assert aligngan.flops == aligngan.flops_by_modality["visible"] > aligngan.flops_by_modality["infrared"]
