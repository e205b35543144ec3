"""JSIA, AlignGAN and AGW against their releases, which computed the expected values in float64 on `seeded_network`.

The releases ran their own training loops with dropout and optimizer steps disabled, and with their hard-coded sizes
reduced to match each method's `options` and `batches` in the JSON file. `losses` are unweighted, `total_loss` is the
sum of the weighted losses passed to `backward`, and `gradient_norms` are taken at the optimizer steps.

AlignGAN's `gan` batch starts with four images of one identity, because its release forms mismatched pairs with a
hard-coded offset of 4. Its 96x32 images leave three values per channel for the discriminators' last instance norm.
"""

import json
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch

from agfreid.config.building import build
from agfreid.config.loading import load_config
from agfreid.registry import MODELS
from agfreid.structures.batch import Batch
from agfreid.structures.modality import Modality
from tests.models.recording import compute_norms, record_step
from tests.models.seeded_network import images, weight

EXPECTED = json.loads((Path(__file__).parent / "release_numbers" / "jsia_aligngan_and_agw.json").read_text())
CLASS_COUNT = 395  # hard-coded in JSIA's release


def make_batch(name, labels, size):
    rgb, ir = (images(f"{name} {modality}", len(labels), size) for modality in ("rgb", "ir"))
    return Batch.from_labels(rgb, ir, torch.tensor(labels))


def assert_step_matches(method, cfg, phase, batches, expected):
    with patch.object(method, "backward", wraps=method.backward) as backward:
        terms, updates = record_step(method, cfg, phase, batches)
    assert terms == pytest.approx(expected["losses"], rel=1e-4), phase
    # A term with a small weight changes the gradient norms by less than their tolerance.
    total_loss = sum(call.args[0].item() for call in backward.call_args_list)
    assert total_loss == pytest.approx(expected["total_loss"], rel=1e-4), phase

    groups = {name: (f"{name}.",) for name in expected["gradient_norms"]}
    norms = [item for gradients in updates for item in compute_norms(gradients, groups).items()]
    assert len(norms) == len(groups), f"{phase} must update each parameter group exactly once"
    assert dict(norms) == pytest.approx(expected["gradient_norms"], rel=5e-3), phase


@pytest.mark.parametrize("name", ["jsia", "aligngan", "agw"])
def test_losses_gradients_and_features(name):
    expected = EXPECTED[name]
    cfg = load_config(f"{name}_r50_sysu", expected["options"])
    method = build(MODELS, "model", cfg["model"], num_classes=CLASS_COUNT)
    weights = {key: weight(key, tuple(value.shape)) for key, value in method.state_dict().items()}
    batches = {key: make_batch(key, **arguments) for key, arguments in expected["batches"].items()}

    assert expected["phases"].keys() == method.phases.keys()
    for phase, expected_step in expected["phases"].items():
        method.load_state_dict(weights)
        assert_step_matches(method, cfg, phase, batches, expected_step)

    method.load_state_dict(weights)
    method.prepare_for_inference()
    inputs = zip(batches["reid"], Modality, strict=False)
    features = torch.cat([method.embed(pixels[:2], modality) for pixels, modality in inputs]).numpy()
    np.testing.assert_allclose((features @ features.T).ravel(), expected["similarities"], rtol=1e-5)
    np.testing.assert_allclose(features[:, :: features.shape[1] // 6][:, :6].ravel(), expected["samples"], atol=1e-5)
