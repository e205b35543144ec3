"""Building the HTML report of a checkpoint on a dataset split."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from agfreid.analysis.cluster_panel import build_cluster_panel
from agfreid.analysis.diagnosis import QueryResult, compute_camera_pair_rank1, compute_distance_histograms, rank_queries
from agfreid.analysis.loss_curves import read_losses
from agfreid.analysis.pictures import compute_activation_maps, generate_translations
from agfreid.analysis.tsne import compute_tsne, select_tsne_indices
from agfreid.config import ConfigDict
from agfreid.config.building import get_registered_types
from agfreid.datasets.images import read_image, resize_image
from agfreid.datasets.layouts import Layout, detect_layout
from agfreid.engine.evaluation import build_metric, extract_split_features
from agfreid.engine.inference import Embedder
from agfreid.evaluation.metric import ReIDMetric
from agfreid.evaluation.protocols import Protocol, Setting
from agfreid.evaluation.scoring import compute_cmc_curves
from agfreid.models.methods import ClusterContrast
from agfreid.registry import DATASETS
from agfreid.structures.cluster_examples import EXAMPLES_FILE
from agfreid.structures.features import FeatureSet
from agfreid.structures.modality import Modality
from agfreid.structures.sample import Sample
from agfreid.structures.scores import EvaluationResult
from agfreid.utils.errors import UserError
from agfreid.utils.files import PathLike, check_outside_directory, write_text
from agfreid.utils.sequences import sample_evenly
from agfreid.visualization.page import THUMBNAIL_SIZE
from agfreid.visualization.plots import plot_camera_pairs, plot_cmc, plot_distances, plot_loss, plot_tsne
from agfreid.visualization.report import Plot, RankedThumbnail, RankingRow, Report, Thumbnail

EXAMPLE_IDENTITY_COUNT = 6
MAX_RANKINGS = 72
MAX_PLOTTED_CAMERAS = 12  # per axis; the cells of a larger matrix are illegible


def visualize(
    model: Embedder,
    data_root: PathLike,
    out: PathLike,
    split: str = "test",
    plot_directory: PathLike | None = None,
    plot_format: str = "pdf",
) -> None:
    """Evaluate `model` and write the report.

    Args:
        model: A loaded checkpoint.
        data_root: The dataset's root directory; its layout is detected.
        out: The HTML file to write.
        split: "test" or "val".
        plot_directory: If given, each plot is also saved there.
        plot_format: The format of the saved plots, "pdf" or "png".
    """
    if Path(out).suffix.lower() != ".html":
        raise UserError(f"--out must end in .html; got {out}.")
    cfg, work_dir = model.checkpoint.config, model.path.parent
    layout = _detect_checkpoint_layout(model, data_root)
    for path in filter(None, (out, plot_directory)):
        check_outside_directory(Path(path), layout.root)
    is_clustered = isinstance(model.network, ClusterContrast)
    report = Report(
        checkpoint=os.fspath(model.path),
        dataset=f"the training images of {os.fspath(data_root)}",
        losses=_make_loss_plots(work_dir, cfg),
        clusters=build_cluster_panel(work_dir, layout.root) if is_clustered else None,
    )
    if is_clustered and not report.clusters and not layout.split(split).scored:
        raise UserError(
            f"There is nothing to report: {layout.root} has no labeled test/, and {work_dir} has no {EXAMPLES_FILE}. "
            "Pass the checkpoint in its work directory."
        )
    if layout.split(split).scored or not report.clusters:
        report = _add_evaluation(report, model, layout, split, os.fspath(data_root))
    write_text(out, report.render_html())
    if plot_directory:
        report.save_plots(plot_directory, plot_format)


def _add_evaluation(report: Report, model: Embedder, layout: Layout, split: str, root_name: str) -> Report:
    metric = _build_layout_metric(model, layout, split)
    protocol = metric.protocol
    samples, features = extract_split_features(model, layout, split)

    # Per-query panels use the first setting of each direction.
    settings = dict(next(iter(direction.settings.items())) for direction in protocol.directions)
    queries = [query for setting in settings.values() for query in rank_queries(features, protocol, setting)]
    visible_images, infrared_images = _read_example_pairs(samples)
    return replace(
        report,
        dataset=f"the {len({sample.person for sample in samples})} {split} identities of {root_name}",
        result=EvaluationResult.from_dict(metric.compute_scores(features)),
        plots=_make_score_plots(features, protocol) + _make_camera_plots(features, protocol, settings, samples),
        rankings=_make_ranking_rows(_select_queries(queries, samples), samples, layout.root),
        query_count=len(queries),
        translations=generate_translations(model, visible_images, infrared_images),
        activation_maps=compute_activation_maps(model, visible_images, infrared_images),
    )


def build_checkpoint_metric(model: Embedder, data_root: PathLike, split: str) -> tuple[Layout, ReIDMetric]:
    """Detect the dataset at `data_root`, and build the checkpoint's evaluator for one of its splits."""
    layout = _detect_checkpoint_layout(model, data_root)
    return layout, _build_layout_metric(model, layout, split)


def _detect_checkpoint_layout(model: Embedder, data_root: PathLike) -> Layout:
    dataset_cfg = model.checkpoint.config["dataset"]
    return detect_layout(data_root, dataset_cfg.get("trial", 1), preferred_config=dataset_cfg)


def _build_layout_metric(model: Embedder, layout: Layout, split: str) -> ReIDMetric:
    evaluator = _select_evaluator(model.checkpoint.config, layout)
    return build_metric({"evaluator": evaluator}, layout, layout.split(split).scored)


def _select_evaluator(cfg: ConfigDict, layout: Layout) -> ConfigDict:
    """Return the checkpoint's evaluator config, without the keys that apply only to another dataset."""
    evaluator = {"type": "ReIDMetric"} | cfg.get("evaluator", {})
    if get_registered_types(DATASETS).get(cfg["dataset"]["type"]) is not type(layout):
        evaluator.pop("protocol", None)
    if not layout.root.resolve().is_relative_to(Path(cfg["dataset"].get("root") or os.devnull).resolve()):
        evaluator.pop("splits", None)
    return evaluator


def _make_score_plots(features: FeatureSet, protocol: Protocol) -> list[Plot]:
    tsne_indices = select_tsne_indices(features.labels)
    return [
        Plot(
            "cmc",
            "CMC: queries with a true match at or before each rank.",
            plot_cmc(compute_cmc_curves(features, protocol)),
        ),
        Plot(
            "distances",
            "Distances of same-identity and different-identity pairs. No threshold separates the overlap.",
            plot_distances(*compute_distance_histograms(features, protocol)),
        ),
        Plot(
            "tsne",
            "t-SNE of the features, with one color per identity. Distances between clusters are not meaningful.",
            plot_tsne(compute_tsne(features, tsne_indices), features.labels[tsne_indices]),
        ),
    ]


def _make_camera_plots(
    features: FeatureSet, protocol: Protocol, settings: dict[str, Setting], samples: Sequence[Sample]
) -> list[Plot]:
    camera_names = np.array([sample.camera_name or "unknown" for sample in samples])
    plots = []
    for name, setting in settings.items():
        axes = (setting.query_indices, np.concatenate(setting.galleries))
        if max(len(set(camera_names[indices])) for indices in axes) > MAX_PLOTTED_CAMERAS:
            continue
        if len(scores := compute_camera_pair_rank1(features, protocol, setting, camera_names)) > 1:
            caption = f"Rank-1 of {name}, with the queries and the gallery each restricted to one camera."
            plots.append(Plot(f"cameras_{name}", caption, plot_camera_pairs(scores)))
    return plots


def _make_loss_plots(work_dir: Path, cfg: ConfigDict) -> dict[str, list[Plot]]:
    stages = {"Module A": ("translator_loss", work_dir / "translator"), "The model": ("loss", work_dir)}
    if "model" not in (cfg.get("translator") or {}):  # any translator directory is an earlier run's
        del stages["Module A"]
    plots_by_stage = {
        stage: [Plot(f"{prefix}_{term}", term, plot_loss(term, *curve)) for term, curve in read_losses(path).items()]
        for stage, (prefix, path) in stages.items()
    }
    return {stage: plots for stage, plots in plots_by_stage.items() if plots}


def _read_example_pairs(samples: Sequence[Sample]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Read one visible and one infrared image for a few identities, selected independently of the model."""
    paths_by_identity: dict[str, dict[Modality, list[str]]] = {}
    for sample in samples:
        paths_by_identity.setdefault(sample.person, {}).setdefault(sample.modality, []).append(sample.path)
    paired = [paths for paths in paths_by_identity.values() if len(paths) == len(Modality)]
    selected = sample_evenly(paired, EXAMPLE_IDENTITY_COUNT)

    def read_images(modality: Modality) -> list[np.ndarray]:
        return [
            read_image(paths[modality][len(paths[modality]) * index // len(selected)])
            for index, paths in enumerate(selected)
        ]

    return read_images(Modality.VISIBLE), read_images(Modality.INFRARED)


def _select_queries(queries: Sequence[QueryResult], samples: Sequence[Sample]) -> list[QueryResult]:
    """Select equally many queries per camera, worst first: half are its worst, and half are evenly spaced."""
    by_camera: dict[str, list[QueryResult]] = {}
    for query in sorted(queries, key=lambda query: -query.first_match.rank):
        by_camera.setdefault(_describe_camera(samples[query.query_index]), []).append(query)
    groups = sample_evenly(list(by_camera.values()), MAX_RANKINGS // 2)
    count = MAX_RANKINGS // len(groups) // 2
    selected = [query for group in groups for query in group[:count] + sample_evenly(group[count:], count)]
    return sorted(selected, key=lambda query: -query.first_match.rank)


def _make_ranking_rows(queries: Sequence[QueryResult], samples: Sequence[Sample], root: Path) -> list[RankingRow]:
    @cache
    def read_thumbnail(index: int) -> Thumbnail:
        sample = samples[index]
        pixels = resize_image(read_image(sample.path), THUMBNAIL_SIZE)
        return Thumbnail(pixels, os.path.relpath(sample.path, root), sample.person, _describe_camera(sample))

    return [
        RankingRow(
            read_thumbnail(query_index),
            [
                RankedThumbnail(image.rank, image.similarity, read_thumbnail(image.image_index))
                for image in sorted({*top_k, first_match})
            ],
            first_match.rank,
        )
        for query_index, top_k, first_match in queries
    ]


def _describe_camera(sample: Sample) -> str:
    """Return "<camera name> (<modality>)", or only the modality if the dataset does not identify the camera."""
    return f"{sample.camera_name} ({sample.modality})" if sample.camera_name else str(sample.modality)
