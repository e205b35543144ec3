"""The report's panel of matched clusters, from the files that training without labels writes."""

import json
from pathlib import Path

import numpy as np

from agfreid.analysis.loss_curves import read_losses
from agfreid.datasets.images import read_image, resize_image
from agfreid.structures.cluster_examples import EXAMPLES_FILE, ClusterExample, ClusterExamples
from agfreid.utils.errors import UserError
from agfreid.visualization.page import THUMBNAIL_SIZE
from agfreid.visualization.plots import plot_loss
from agfreid.visualization.report import ClusterImages, ClusterPanel, MatchRow, Plot


def build_cluster_panel(work_dir: Path, data_root: Path) -> ClusterPanel | None:
    """Return the panel of the last clustering in `work_dir`, or None if there was none.

    It has no matches if `data_root` lacks the training images.
    """
    path = work_dir / EXAMPLES_FILE
    if not path.is_file():
        return None
    plots = []
    for name, curve in read_losses(work_dir, prefix="clusters/").items():
        caption = name.replace("_", " ") + ("" if name.endswith("clusters") else " (%)")
        plots.append(Plot(f"clusters_{name}", caption, plot_loss(caption, *curve)))
    try:
        examples: ClusterExamples = json.loads(path.read_bytes())
        rows = [
            MatchRow(float(match["similarity"]), [_read_cluster(cluster, data_root) for cluster in match["clusters"]])
            for match in examples["matches"]
        ]
        rows = [row for row in rows if all(cluster.images for cluster in row.clusters)]
        return ClusterPanel(int(examples["epoch"]), str(examples["summary"]), int(examples["match_count"]), rows, plots)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"Cannot read {path}: {error!r}. Restore it, or delete it to omit the clusters.") from error


def _read_cluster(cluster: ClusterExample, data_root: Path) -> ClusterImages:
    images: dict[str, np.ndarray] = {}
    for relative_path in cluster["paths"]:
        path = data_root / relative_path
        if path.is_relative_to(data_root) and ".." not in path.relative_to(data_root).parts and path.is_file():
            images[relative_path] = resize_image(read_image(path), THUMBNAIL_SIZE)
    return ClusterImages(int(cluster["image_count"]), images)
