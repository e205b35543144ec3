"""A study's table, as Markdown, CSV and LaTeX."""

import csv
import io
import itertools
import re
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from agfreid.structures.scores import RANKING_METRICS, RERANKED_SUFFIX
from agfreid.utils.text import escape_control_characters, escape_formula

_LATEX_ESCAPES = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX_ESCAPES |= {"<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}", "*": "{*}"}
_LATEX_ESCAPES |= {sign: "\\" + sign for sign in "&%$#_{}"}
_SETTING_TITLES = {
    f"{mode}_{shot}": f"{mode.title()} search, {shot}-shot"
    for mode in ("all", "indoor")
    for shot in ("single", "multi")
}
_OPERATING_POINT_TITLES = {
    "tar@1%far": "TAR at 1% FAR",
    "tar@0.1%far": "TAR at 0.1% FAR",
    "tpir@1%fpir": "TPIR at 1% FPIR",
}


@dataclass
class RowResult:
    """The published scores of one row, and the scores of its finished runs."""

    name: str
    published: Mapping[str, float]
    scores: list[Mapping[str, float | str]] = field(default_factory=list)
    training_length: str = ""

    def format_statistics(self, metric: str) -> tuple[str, str, str]:
        """Return the mean, the sample standard deviation and the published score, each "" if there is none."""
        values = [float(scores[metric]) for scores in self.scores if isinstance(scores.get(metric), int | float)]
        return (
            f"{statistics.mean(values):.1f}" if values else "",
            f"{statistics.stdev(values):.1f}" if values[1:] else "",
            f"{self.published[metric]:g}" if metric in self.published else "",
        )


@dataclass
class StudyTable:
    metrics: Sequence[str]
    results: list[RowResult] = field(default_factory=list)

    def format_cells(self) -> list[list[str]]:
        lines = [["Method", "Runs", *(title for metric in self.metrics for title in (metric, "published"))]]
        for result in self.results:
            line = [result.name, str(len(result.scores))]
            for mean, deviation, published in map(result.format_statistics, self.metrics):
                line += [f"{mean} ± {deviation}" if deviation else mean, published]
            lines.append(line)
        return lines

    def format_caption(self) -> str:
        """Describe the values, the conditions that the score files declare, and any unequal training lengths."""
        runs = [scores for result in self.results for scores in result.scores]
        sentences = dict.fromkeys(
            f"{key.title()}: {scores[key]}".rstrip(".") + "."
            for key in ("protocol", "split", "extras", "reranker", "note")
            for scores in runs
            if key in scores
        )
        summary = "Percent; mean ± standard deviation over runs. Published figures are quoted, not measured."
        return " ".join(" ".join([summary, *sentences, self._format_training_lengths()]).split())

    def _format_training_lengths(self) -> str:
        lengths = {result.name: result.training_length for result in self.results if result.training_length}
        if len(set(lengths.values())) < 2:
            return ""
        return f"Training lengths differ. {'; '.join(f'{name}: {length}' for name, length in lengths.items())}."

    def format_markdown(self) -> str:
        header, *rows = (list(map(_escape_markdown, line)) for line in self.format_cells())
        lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
        return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{_escape_markdown(self.format_caption())}\n"

    def format_csv(self) -> str:
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow(
            ["method", "runs", *(f"{m} {part}" for m in self.metrics for part in ("mean", "std", "published"))]
        )
        for result in self.results:
            name = escape_formula(result.name)
            writer.writerow(
                [name, len(result.scores), *(cell for m in self.metrics for cell in result.format_statistics(m))]
            )
        return text.getvalue()

    def format_latex(self) -> str:
        """Return a booktabs table, with the caption typeset below it at the table's width."""
        columns = [column for metric in self.metrics for column in self._make_latex_columns(metric)]
        group_cells = ["", ""]
        rules = []
        first_column = 3
        for title, group in itertools.groupby(column.group for column in columns):
            count = len(list(group))
            group_cells.append(rf"\multicolumn{{{count}}}{{c}}{{{_escape_latex(title)}}}")
            if title:
                rules.append(rf"\cmidrule(lr){{{first_column}-{first_column + count - 1}}}")
            first_column += count
        rows = [
            [_escape_latex(result.name), str(len(result.scores)), *(column.cells[index] for column in columns)]
            for index, result in enumerate(self.results)
        ]
        lines = [
            r"% Needs \usepackage{booktabs}.",
            r"{\sbox2{\begin{tabular}{lr" + "c" * len(columns) + "}",
            r"\toprule",
            *([_join_latex_cells(group_cells), " ".join(rules)] if rules else []),
            _join_latex_cells(["Method", "Runs", *(_escape_latex(column.title) for column in columns)]),
            r"\midrule",
            *map(_join_latex_cells, rows),
            r"\bottomrule",
            r"\end{tabular}}%",
            r"\parbox{\wd2}{\usebox2\par\smallskip\footnotesize\raggedright",
            _escape_latex(self.format_caption()) + "}}",
        ]
        return "\n".join(lines) + "\n"

    def _make_latex_columns(self, metric: str) -> list[_LatexColumn]:
        """Return the measured column, with its best mean in bold, and the published one unless it is empty."""
        setting, _, name = metric.rpartition("/")
        values = [result.format_statistics(metric) for result in self.results]
        means = [float(mean) for mean, _, _ in values if mean]
        is_higher_better = name in RANKING_METRICS or name in _OPERATING_POINT_TITLES  # unknown for a custom metric
        best = max(means) if is_higher_better and len(means) > 1 else None
        cells = [
            (rf"\textbf{{{mean}}}" if mean and float(mean) == best else mean or "--")
            + (rf" $\pm$ {deviation}" if deviation else "")
            for mean, deviation, _ in values
        ]
        group = _format_setting_title(setting)
        columns = [_LatexColumn(group, (RANKING_METRICS | _OPERATING_POINT_TITLES).get(name, name), cells)]
        if any(published for _, _, published in values):
            columns.append(_LatexColumn(group, "(published)", [published or "--" for _, _, published in values]))
        return columns


class _LatexColumn(NamedTuple):
    group: str
    title: str
    cells: list[str]


def _format_setting_title(setting: str) -> str:
    name = setting.removesuffix(RERANKED_SUFFIX)
    title = _SETTING_TITLES.get(name, name[:1].upper() + name[1:].replace("_", " "))
    return title if name == setting else f"{title}, re-ranked"


def _escape_latex(text: str) -> str:
    return escape_control_characters(" ".join(text.split())).translate(str.maketrans(_LATEX_ESCAPES))


def _join_latex_cells(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _escape_markdown(text: str) -> str:
    return re.sub(r"[|<*`\[\\]", r"\\\g<0>", " ".join(text.splitlines()))


FORMATS: dict[str, Callable[[StudyTable], str]] = {
    "md": StudyTable.format_markdown,
    "csv": StudyTable.format_csv,
    "tex": StudyTable.format_latex,
}
