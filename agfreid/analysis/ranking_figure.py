"""A figure of the gallery images that one or more models rank first for given queries."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from agfreid.analysis.diagnosis import rank_queries
from agfreid.analysis.report import build_checkpoint_metric
from agfreid.config.building import make_unknown_name_error
from agfreid.datasets.images import read_image, resize_image
from agfreid.engine.evaluation import extract_split_features
from agfreid.engine.inference import Embedder
from agfreid.evaluation.protocols import Protocol, Setting
from agfreid.structures.sample import Sample
from agfreid.utils.errors import UserError
from agfreid.utils.files import PathLike, atomic_write, check_outside_directory
from agfreid.utils.sequences import sample_evenly
from agfreid.visualization.page import THUMBNAIL_SIZE
from agfreid.visualization.plots import RetrievedImage, encode_figure, plot_rankings

FILE_FORMATS = ("pdf", "png", "svg")
DEFAULT_QUERY_COUNT = 4
MAX_QUERIES = 50
MAX_COLUMNS = 100  # over all models


def write_ranking_figure(
    models: Sequence[Embedder],
    data_root: PathLike,
    queries: Sequence[PathLike],
    out: PathLike,
    *,
    labels: Sequence[str] | None = None,
    top_k: int = 10,
    setting_name: str | None = None,
    split: str = "test",
) -> None:
    """Write a figure with a row per query, and each model's results side by side.

    Args:
        models: Loaded checkpoints. The first one determines the protocol, so that all rank the same gallery.
        data_root: The dataset's root directory; its layout is detected.
        queries: Query images of the protocol, as paths that are absolute or relative to `data_root`. If empty,
            `DEFAULT_QUERY_COUNT` evenly spaced ones.
        out: The file to write, with a suffix in `FILE_FORMATS`.
        labels: A title per model. The default is each checkpoint's path.
        top_k: The number of results per query and model.
        setting_name: The setting whose first gallery is ranked. The default is the first one that has the query.
        split: "test" or "val".
    """
    file_format = Path(out).suffix.lower().removeprefix(".")
    labels = labels or [os.fspath(model.path) for model in models]
    if file_format not in FILE_FORMATS:
        raise UserError(f"--out must end in .pdf, .png or .svg; got {out}.")
    if len(labels) != len(models):
        raise UserError(f"--labels needs one title per checkpoint; got {len(labels)} for {len(models)}.")
    if not 1 <= top_k <= MAX_COLUMNS // len(models):
        raise UserError(f"--top-k must be in [1, {MAX_COLUMNS // len(models)}]; got {top_k}.")
    if len(queries) > MAX_QUERIES:
        raise UserError(f"--queries takes at most {MAX_QUERIES} images; got {len(queries)}.")
    layout, metric = build_checkpoint_metric(models[0], data_root, split)
    check_outside_directory(Path(out), layout.root)
    samples = layout.split(split).scored
    settings = _find_query_settings(queries, Path(data_root), samples, metric.protocol, setting_name)
    query_indices = [int(setting.query_indices[0]) for setting in settings]

    def read_thumbnail(index: int) -> np.ndarray:
        return resize_image(read_image(samples[index].path), THUMBNAIL_SIZE)

    panels = []
    for label, model in zip(labels, models, strict=True):
        _, features = extract_split_features(model, layout, split)
        rows = []
        for query_index, setting in zip(query_indices, settings, strict=True):
            results = rank_queries(features, metric.protocol, setting, top_k)
            query = samples[query_index]
            if not results:
                raise UserError(f"The query {query.path} has no true match in the gallery. Choose another.")
            indices = [image.image_index for image in results[0].top_k]
            rows.append([RetrievedImage(read_thumbnail(i), samples[i].person_id == query.person_id) for i in indices])
        panels.append((label, rows))
    with atomic_write(out) as file:
        file.write(encode_figure(plot_rankings(list(map(read_thumbnail, query_indices)), panels), file_format))


def _find_query_settings(
    queries: Sequence[PathLike], root: Path, samples: Sequence[Sample], protocol: Protocol, setting_name: str | None
) -> list[Setting]:
    """Return, for each of `queries`, its setting restricted to that one query."""
    if setting_name is not None and setting_name not in protocol.settings:
        raise make_unknown_name_error("--setting", setting_name, protocol.settings)
    candidates = [protocol.settings[setting_name]] if setting_name else list(protocol.settings.values())
    if not queries:
        first = candidates[0]
        person_ids = protocol.labels.person_id
        ignore_mask = protocol.compute_ignore_mask(first.query_indices, first.galleries[0])
        is_match = (person_ids[first.query_indices, None] == person_ids[first.galleries[0]]) & ~ignore_mask
        indices = sample_evenly(first.query_indices[is_match.any(axis=1)].tolist(), DEFAULT_QUERY_COUNT)
        return [Setting(np.array([index]), first.galleries) for index in indices]
    indices_by_path = {os.path.realpath(sample.path): index for index, sample in enumerate(samples)}
    settings = []
    for query in queries:
        index = indices_by_path.get(os.path.realpath(root / query), -1)
        setting = next((setting for setting in candidates if index in setting.query_indices), None)
        if setting is None:
            example = os.path.relpath(samples[candidates[0].query_indices[0]].path, root)
            raise UserError(
                f"--queries: {query} is not a query of {setting_name or protocol.name}. Give the path of one, "
                f"relative to --data-root, such as {example}."
            )
        settings.append(Setting(np.array([index]), setting.galleries))
    return settings
