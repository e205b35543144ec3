"""ADCA and PGM against their releases, which computed release_numbers.json on `seeded_features`.

Matrices are recorded as their products with a seeded vector.
"""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from agfreid.clustering import jaccard, matchers, neighbors
from agfreid.clustering.clusterers import JaccardDBSCAN
from agfreid.clustering.clusters import Clusters, PseudoLabels
from agfreid.clustering.labeling import TrainingFeatures, match_modalities
from agfreid.config import load_config
from agfreid.engine.inference import load_model
from agfreid.models.building import build_method
from agfreid.models.weights import extract_state_dict
from agfreid.structures.batch import Batch, Targets
from agfreid.structures.modality import Modality
from agfreid.utils.torch_file import read_torch_file
from tests.clustering import seeded_features as seeded
from tests.models.releases import write_release
from tests.models.seeded_network import images, noise

NUMBERS = json.loads((Path(__file__).parent / "release_numbers.json").read_text())
PROBE = noise("probe", (seeded.WIDTH,))


@pytest.fixture(autouse=True)
def use_small_blocks(monkeypatch):
    monkeypatch.setattr(neighbors, "BLOCK_SIZE", 110)  # the last block has fewer rows than k1
    monkeypatch.setattr(jaccard, "CHUNK_TERMS", 50_000)
    monkeypatch.setattr(matchers, "BLOCK_PAIRS", 500)


class OutputHead(torch.nn.Module):
    def forward(self, maps):
        return maps, maps[:, :0]


def build_networkless_method(name):
    """Return the shipped method, with a network that passes a batch's "images" on as its features."""
    backbone = {"depth": 18, "stem_channels": 3, "base_channels": seeded.WIDTH // 8, "pretrained": None}
    cfg = load_config(f"{name}_r50_sysu", {f"model.backbone.{key}": value for key, value in backbone.items()})
    method = build_method(cfg["model"] | {"non_local": ()}, num_classes=1, num_samples=40)
    method.preprocess = lambda rows: rows
    method.trunk.forward = lambda rows: torch.cat(list(rows.values()))
    method.head = OutputHead()
    return method


def test_jaccard_distances_and_clusters():
    expected, clusterer, features = NUMBERS["jaccard"], JaccardDBSCAN(), seeded.make_features()
    distances = clusterer.compute_distances(features)
    assert np.diff(distances.indptr).tolist() == expected["neighbor_counts"]
    assert distances.sum(axis=1) == pytest.approx(expected["distance_sums"], abs=1e-4)
    assert clusterer(features, torch.arange(len(features))).tolist() == expected["labels"]
    assert min(expected["labels"]) == -1 and max(expected["labels"]) > 2


@pytest.mark.parametrize("name", ["adca", "pgm"])
def test_matching(name):
    partners = build_networkless_method(name).matcher(*(Clusters(*part) for part in seeded.make_modalities()))
    assert [side.tolist() for side in partners] == NUMBERS[name]["partners"]


def test_adca_memory_aggregation():
    (visible, visible_labels), (infrared, infrared_labels) = seeded.make_modalities()
    features = torch.cat([visible, infrared])
    modalities = torch.tensor([0] * len(visible) + [1] * len(infrared))
    labels = torch.cat([visible_labels, torch.where(infrared_labels >= 0, infrared_labels + 13, -1)])
    clusters = PseudoLabels(labels, torch.tensor([0] * 13 + [1] * 8), torch.full((21,), -1))
    method = build_networkless_method("adca")
    training_features = TrainingFeatures(features, modalities, torch.arange(len(features)))
    method.start_epoch(features, match_modalities(training_features, clusters, method.matcher), "cross", 0)
    expected = NUMBERS["adca"]["aggregated_memory"]
    assert (method.memory.get_clusters()[0] @ PROBE).tolist() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", ["adca", "pgm"])
@pytest.mark.parametrize(("phase", "epoch"), [("intra", 0), ("cross", 0), ("cross", 1)])
def test_loss_gradients_and_memory_update(name, phase, epoch):
    expected = NUMBERS[name]["steps"][f"cross_{epoch}" if phase == "cross" else phase]
    method = build_networkless_method(name)
    method.VISIBLE_FRACTION = 1.0  # the recorded step starts from a memory without aggregation
    rows = torch.cat([seeded.make_memory("visible"), seeded.make_memory("infrared")])
    partners = torch.tensor([6 + partner for partner in seeded.VISIBLE_PARTNERS] + seeded.INFRARED_PARTNERS)
    method.start_epoch(rows, PseudoLabels(torch.arange(10), torch.tensor([0] * 6 + [1] * 4), partners), phase, epoch)
    outputs = [seeded.make_outputs("visible"), seeded.make_outputs("infrared")]
    targets = [
        Targets(labels, labels >= 6, labels, labels) for labels in (seeded.VISIBLE_LABELS, 6 + seeded.INFRARED_LABELS)
    ]
    totals = []
    method.backward = lambda loss: (totals.append(loss.item()), loss.backward())
    optimizers = SimpleNamespace(update=lambda terms: None, gather=lambda values: values)
    getattr(method, f"{phase}_step")(optimizers, Batch(*outputs, *targets))

    assert totals == pytest.approx([expected["loss"]], rel=1e-5)
    assert (method.get_memory(phase).get_clusters()[0] @ PROBE).tolist() == pytest.approx(expected["memory"], abs=1e-5)
    if (name, phase) != ("pgm", "cross"):  # there the release updates a memory between two terms' backward passes
        gradients = torch.cat([output.grad for output in outputs]) @ PROBE
        assert gradients.tolist() == pytest.approx(expected["gradients"], abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["adca", "pgm"])
def test_converted_release_gives_its_features(name, run_cli, run_cli_expecting_error, shared, tmp_path):
    source, out = write_release(shared, "agw", tmp_path), tmp_path / "out.pth"
    weights = extract_state_dict(read_torch_file(source), source) | {"classifier.weight": torch.zeros(1000, 2048)}
    weights = {f"module.{key}": value for key, value in weights.items() if name == "pgm" or not key.startswith("NL_")}
    torch.save({"state_dict": weights, "epoch": 50, "best_mAP": np.float64(0.5)}, source)
    assert "Add --dataset" in run_cli_expecting_error("convert-checkpoint", name, source, out)
    run_cli("convert-checkpoint", name, source, out, "--dataset", "sysu")
    network = load_model(out, "cpu").network
    features = torch.cat([network.embed_for_clustering(images("rgb", 2), modality) for modality in Modality])
    assert (features @ noise("probe", (2048, 4))).flatten().tolist() == pytest.approx(
        NUMBERS[name]["features"], abs=1e-3
    )
