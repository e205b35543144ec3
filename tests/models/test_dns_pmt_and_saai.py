"""DNS, PMT and SAAI against their releases, which computed release_numbers/ in float64 on `seeded_network`.

A file's `layout` gives the release's state dict for SYSU-MM01: a shape for each tensor, or a width for a batch norm.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from agfreid.checkpoint.format import Checkpoint
from agfreid.config.building import build
from agfreid.config.loading import load_config
from agfreid.converters.convert import RELEASES
from agfreid.models.heads import BNNeckHead
from agfreid.models.weights import load_state_dict_strict, rename_keys
from agfreid.registry import BACKBONES, MODELS
from agfreid.structures.batch import Batch
from agfreid.structures.modality import Modality
from agfreid.utils.errors import UserError
from tests.models.recording import compute_norms, record_step
from tests.models.seeded_network import LABELS, SIZE, images, weight
from tests.tiny import CONFIGS, make_tiny_options

# The options that fit each method to the seeded images.
OPTIONS = {
    "dns": {},
    "saai": {"model.head.map_size": (4, 2)},
    "pmt": {"model.backbone.input_size": SIZE, "model.backbone.drop_path_rate": 0},
}


def read_numbers(name):
    return json.loads((Path(__file__).parent / "release_numbers" / f"{name}.json").read_text())


def read_release_shapes(name):
    shapes = {}
    for key, shape in read_numbers(name)["layout"].items():
        if isinstance(shape, int):
            shapes |= {f"{key}.{tensor}": [shape] for tensor in ("weight", "bias", "running_mean", "running_var")}
        else:
            shapes[key] = shape
    return shapes


def map_to_release_keys(name):
    """Return the release's key for each key of the converted state dict."""
    return rename_keys({key: key for key in read_release_shapes(name)}, RELEASES[name].renames)


@pytest.mark.parametrize("name", OPTIONS)
def test_losses_gradients_and_features(name):
    expected = read_numbers(name)
    cfg = load_config(CONFIGS[name], OPTIONS[name])
    method = build(MODELS, "model", cfg["model"], num_classes=5)
    release_keys = map_to_release_keys(name)
    state_dict = method.state_dict()
    weights = {key: weight(release_key, tuple(state_dict[key].shape)) for key, release_key in release_keys.items()}
    batch = Batch.from_labels(images("rgb", 6), images("ir", 6), torch.tensor(LABELS))

    assert expected["phases"].keys() == method.phases.keys()
    for phase, expected_step in expected["phases"].items():
        load_state_dict_strict(method, weights, name, "")
        terms, (gradients,) = record_step(method, cfg, phase, dict.fromkeys(cfg["batches"], batch))
        assert terms == pytest.approx(expected_step["losses"], rel=1e-4)
        gradients = {release_keys[key]: gradient for key, gradient in gradients.items()}
        groups = {prefix: (prefix,) for prefix in expected_step["gradient_norms"]}
        assert compute_norms(gradients, groups) == pytest.approx(expected_step["gradient_norms"], rel=5e-3)

    method.prepare_for_inference()  # keeps the running statistics of the last step, as the releases did
    features = torch.cat([method.embed(side[:2], modality) for side, modality in zip(batch, Modality, strict=False)])
    features = features.numpy()
    np.testing.assert_allclose((features @ features.T).ravel(), expected["similarities"], rtol=1e-5)
    np.testing.assert_allclose(features[:, :: features.shape[1] // 6][:, :6].ravel(), expected["samples"], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", OPTIONS)
def test_release_converts_to_a_checkpoint(name, run_cli, tmp_path):
    shapes = read_release_shapes(name)
    weights = {key: torch.tensor(float(index)).expand(shape) for index, (key, shape) in enumerate(shapes.items())}
    content = {"net": weights, "cmc": np.ones(20), "epoch": 95} if name == "dns" else weights
    torch.save(content, tmp_path / "release.pth")

    assert CONFIGS[name] in run_cli("convert-checkpoint", name, tmp_path / "release.pth", tmp_path / "out.pth")
    converted = Checkpoint.load(tmp_path / "out.pth").state_dict
    assert all(torch.equal(converted[key], weights[source]) for key, source in map_to_release_keys(name).items())


def build_tiny_method(name, options):
    cfg = load_config(CONFIGS[name], make_tiny_options(CONFIGS[name]) | options)
    return build(MODELS, "model", cfg["model"], num_classes=5)


def test_infrared_stream_starts_as_a_copy_of_the_visible_stream():
    method = build_tiny_method("dns", {})
    method.init_weights()
    method.eval()
    pixels = images("rgb", 2)
    assert torch.equal(method(pixels, "visible"), method(pixels, "infrared"))
    assert method.trunk.get_layer_depth("infrared_stages.1.0.conv1.weight") == (2, 6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model.two_stream_stages": 5}, r"`two_stream_stages` must be in \[0, 4\]; got 5"),
        ({"model.two_stems": False}, "needs two_stems=True"),
        ({"model.attention_stages": 3}, "shared stages, 2; got 3"),
        ({"model.attention.type": "SpaceShift"}, "Did you mean 'SpaceShifting'"),
        ({"model.non_local": (0, 2)}, r"need non_local=\(\); got \(0, 2\)"),
    ],
)
def test_invalid_trunk_is_rejected(options, message):
    with pytest.raises(UserError, match=message):
        build_tiny_method("dns", options)


def test_bn_neck_head_can_output_its_neck():
    head, maps = BNNeckHead(4, 5, output_neck=True).eval(), torch.rand(3, 4, 2, 2)
    torch.nn.init.normal_(head.neck.weight)
    assert torch.equal(head(maps)[2]["neck"], head.describe(maps))


def test_pmt_recomputation_changes_no_gradient_under_dropout():
    def compute_gradients(recompute):
        torch.manual_seed(0)
        backbone = build_tiny_method("pmt", {"model.backbone.recompute": recompute}).backbone.train()
        calls = []
        backbone.stages[0].transformer.layers[0].ln1.register_forward_hook(lambda *arguments: calls.append(None))
        backbone(torch.rand(2, 3, 64, 32))[:, 0].sum().backward()
        return len(calls), torch.cat([parameter.grad.flatten() for parameter in backbone.parameters()])

    (stored_calls, expected), (recomputed_calls, actual) = compute_gradients(0), compute_gradients(None)
    assert (stored_calls, recomputed_calls) == (1, 2)
    assert torch.equal(actual, expected)


def test_pmt_resizes_the_pretrained_position_embedding_in_place(tmp_path):
    cfg = load_config(CONFIGS["vit"], make_tiny_options(CONFIGS["vit"]))["model"]["backbone"]
    cfg = {key: cfg[key] for key in ("type", "arch", "pretrained")} | {"img_size": 48}
    weights = build(BACKBONES, "backbone", cfg).stages[0].transformer.state_dict()
    torch.nn.init.normal_(weights["pos_embed"])
    torch.save(weights, tmp_path / "vit.pth")
    options = {"model.backbone.pretrained": str(tmp_path / "vit.pth"), "model.backbone.img_size": 48}
    method = build_tiny_method("pmt", options)
    transformer = method.backbone.stages[0].transformer
    embedding = transformer.pos_embed

    method.init_weights()
    grid = F.interpolate(weights["pos_embed"][:, 1:].mT.unflatten(2, (3, 3)), (5, 2), mode="bilinear")
    assert transformer.pos_embed is embedding
    torch.testing.assert_close(embedding, torch.cat([weights["pos_embed"][:, :1], grid.flatten(2).mT], dim=1))
    assert method.eval()(torch.rand(2, 3, 80, 48), "visible").shape == (2, 32)
