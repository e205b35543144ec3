"""Scoring a model on a dataset split."""

import json
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from agfreid.config import ConfigDict
from agfreid.config.building import build
from agfreid.datasets.cache import ImageCache, parse_resize
from agfreid.datasets.evaluation_loader import EvaluationLoader, ImageBatch
from agfreid.datasets.layouts import Layout
from agfreid.datasets.provenance import check_identity_overlap
from agfreid.engine.inference import Embedder
from agfreid.evaluation.metric import ReIDMetric
from agfreid.registry import EVALUATORS
from agfreid.structures.features import FeatureSet
from agfreid.structures.sample import Sample, collect_labels
from agfreid.structures.scores import Scores
from agfreid.utils.distributed import run_on_main_process
from agfreid.utils.errors import UserError
from agfreid.utils.files import PathLike, write_text
from agfreid.utils.progress import make_progress_bar


def build_metric(cfg: ConfigDict, layout: Layout, samples: Sequence[Sample]) -> ReIDMetric:
    if not samples:
        raise UserError(f"{layout.root} has no labeled images to score. Add test/{{visible,infrared}}/<identity>/.")
    settings = {"protocol": layout.protocol, "splits": layout.splits_file} | cfg["evaluator"]
    return build(EVALUATORS, "evaluator", settings, labels=collect_labels(samples))


def score_model(model: Embedder, samples: Sequence[Sample], metric: ReIDMetric, cache: ImageCache) -> Scores:
    return score_loader(model, EvaluationLoader(samples, cache, model.resize, model.batch_size), metric)


def score_loader(
    model: Embedder,
    loader: EvaluationLoader,
    metric: ReIDMetric,
    notify: Callable[..., None] = lambda moment, **arguments: None,
) -> Scores:
    """Score the loader's images. `notify` is called with "before" and "after" for each batch, as hooks are."""

    def iterate_batches() -> Iterator[ImageBatch]:
        for batch_index, batch in enumerate(loader):
            notify("before", batch_idx=batch_index, data_batch=batch)
            yield batch

    metric.dataset_meta = _describe_model(model)
    with make_progress_bar("Testing", total=sum(map(len, loader.chunks))) as bar:
        for batch_index, (batch, features) in enumerate(model.extract_features(iterate_batches())):
            outputs = [{"row": row, "feature": feature} for row, feature in zip(batch.indices, features, strict=True)]
            metric.process(batch, outputs)
            notify("after", batch_idx=batch_index, data_batch=batch, outputs=outputs)
            bar.update(len(outputs))
    scores = metric.evaluate(len(loader.dataset))
    return scores | {"split": "val"} if model.cfg["split"] == "val" else scores


def write_scores(path: PathLike, scores: Scores) -> None:
    run_on_main_process(lambda: write_text(path, json.dumps(scores, indent=2) + "\n"))


def extract_split_features(model: Embedder, layout: Layout, split: str = "test") -> tuple[list[Sample], FeatureSet]:
    """Return the scored samples of a split and their features."""
    samples = layout.split(split).scored
    check_identity_overlap(model.path, model.checkpoint.trained_on, layout, samples)
    features = np.empty((len(samples), model.width), np.float32)
    loader = EvaluationLoader(samples, ImageCache(0, workers=2), model.resize, model.batch_size)
    with make_progress_bar("Embedding", total=len(samples)) as bar:
        for batch, batch_features in model.extract_features(loader):
            features[list(batch.indices)] = batch_features
            bar.update(len(batch_features))
    return samples, FeatureSet(features, collect_labels(samples), **_describe_model(model))


def _describe_model(model: Embedder) -> dict[str, str]:
    """Return the text fields of a FeatureSet."""
    extras = ["mirror"] if model.network.mirror else []
    if model.network.autocast_dtype:
        extras.append("bfloat16")
    if model.resize != parse_resize("test", model.checkpoint.config["test"]):
        extras.append("images resized to {}x{} by {}".format(*model.size, model.interpolation))
    return {"similarity": model.network.similarity, "model": model.fingerprint, "extras": ", ".join(extras)}
