"""The contents of a checkpoint's report, and rendering them as HTML and plot files."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from agfreid.structures.scores import RANKING_METRICS, EvaluationResult
from agfreid.utils.files import PathLike, atomic_write
from agfreid.visualization.page import encode_thumbnail, make_data_uri, render
from agfreid.visualization.plots import ImageRows, encode_figure, plot_image_rows
from agfreid.visualization.score_table import format_other_metrics, format_title


class Thumbnail(NamedTuple):
    pixels: np.ndarray
    path: str
    identity: str
    camera: str


class RankedThumbnail(NamedTuple):
    rank: int
    similarity: float
    image: Thumbnail


class RankingRow(NamedTuple):
    query: Thumbnail
    results: list[RankedThumbnail]  # the top k, followed by the first true match if it is not among them
    first_match_rank: int


class Plot(NamedTuple):
    file_stem: str
    caption: str
    figure: Figure


class ClusterImages(NamedTuple):
    image_count: int
    images: dict[str, np.ndarray]  # a few, by path


class MatchRow(NamedTuple):
    similarity: float
    clusters: list[ClusterImages]  # visible, then infrared


class ClusterPanel(NamedTuple):
    epoch: int
    summary: str
    match_count: int
    rows: list[MatchRow]
    plots: list[Plot]


@dataclass
class Report:
    """The data of each panel. An empty panel is omitted. Those from `result` on need labeled images."""

    checkpoint: str
    dataset: str
    losses: Mapping[str, list[Plot]]  # by training stage
    clusters: ClusterPanel | None = None
    result: EvaluationResult | None = None
    plots: Sequence[Plot] = ()
    rankings: Sequence[RankingRow] = ()
    query_count: int = 0
    translations: ImageRows = ()
    activation_maps: ImageRows = ()

    def render_html(self) -> str:
        """Return the self-contained page."""
        return render(
            "report.html",
            report=self,
            format_title=format_title,
            columns=RANKING_METRICS,
            format_other_metrics=format_other_metrics,
            encode_thumbnail=encode_thumbnail,
            encode_svg=_encode_svg,
        )

    def save_plots(self, output_directory: PathLike, file_format: str) -> None:
        """Save each plot in `file_format`, and the translations and activation maps as PNG."""
        plots = [*self.plots, *(plot for stage_plots in self.losses.values() for plot in stage_plots)]
        plots += self.clusters.plots if self.clusters else []
        figures = {(plot.file_stem, file_format): plot.figure for plot in plots}
        for stem, rows in (("generated", self.translations), ("attention", self.activation_maps)):
            if rows:
                figures[stem, "png"] = plot_image_rows(rows)
        for (stem, extension), figure in figures.items():
            safe_stem = re.sub(r"\W", "_", stem)  # the names of losses and settings are user-defined
            with atomic_write(Path(output_directory, f"{safe_stem}.{extension}")) as file:
                file.write(encode_figure(figure, extension))


def _encode_svg(figure: Figure) -> str:
    return make_data_uri(encode_figure(figure, "svg"), "image/svg+xml")
