"""The result of a search, and its text, JSON and CSV formats."""

import csv
import io
import json
import textwrap
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from agfreid.evaluation.verification import Threshold
from agfreid.retrieval.database import DATABASE_NAME
from agfreid.retrieval.entry import FileStatus
from agfreid.retrieval.manifest import MANIFEST_NAME
from agfreid.retrieval.match import STATUS_LABELS, Crop, Match, build_match
from agfreid.retrieval.query import Query
from agfreid.retrieval.ranking import Candidate
from agfreid.retrieval.result_page import describe_time, render_result_page
from agfreid.retrieval.times import format_time
from agfreid.retrieval.tracklet_index import SearchFilter
from agfreid.structures.modality import Modality
from agfreid.utils.errors import UserError
from agfreid.utils.files import PathLike, write_text
from agfreid.utils.text import escape_control_characters, escape_formula

NUMERIC_COLUMNS = ("rank", "score", "similarity")


@dataclass(frozen=True)
class SearchResult:
    """The result of `Gallery.search`.

    Attributes:
        matches: The most similar tracklets and single images, best first.
        queries: The path of each query image, or None for an image in memory.
        modality: The query's modality.
        among: The modality searched, or "all".
        gallery_size: The number of tracklets and single images that passed the filter.
        tracklet_count: The number of tracklets among them.
        search_filter: The cameras and the interval.
        is_calibrated: Whether a calibration was given.
        threshold: None without a calibration, or if it is too small for `fpir`.
        fpir: The requested false positive rate per search. None without a calibration, or with a rate per pair.
        untimed_count: The number of tracklets and single images that the interval left out for having no time.
        outdated_count: The number of entries searched whose features come from an earlier image decoder.
        query: The query's features and previews.
        candidates: The stored entries of each match.
    """

    matches: list[Match]
    queries: list[str | None]
    modality: Modality
    among: Modality | str
    gallery_size: int
    tracklet_count: int
    search_filter: SearchFilter
    is_calibrated: bool
    threshold: Threshold | None
    fpir: float | None
    untimed_count: int
    outdated_count: int
    query: Query = field(repr=False)
    candidates: list[Candidate] = field(repr=False)

    @property
    def summary(self) -> str:
        query = f"{len(self.queries)} {self.modality} image{'s' * (len(self.queries) > 1)}"
        if self.query.tracklet:
            query = f"the {self.modality} tracklet {escape_control_characters(self.query.tracklet.tracklet_id)}"
        among = "visible and infrared" if self._has_scores else self.among
        cameras, since, until = self.search_filter
        conditions = f" from {escape_control_characters(' or '.join(cameras))}" if cameras else ""
        conditions += f" since {format_time(since)}" if since else ""
        conditions += f" until {format_time(until)}" if until else ""
        if not self.matches:
            return f"There are no {among} entries{conditions} to compare with {query}."
        return (
            f"The {len(self.matches)} of {self.gallery_size:,} {among} {self._unit}{conditions} most similar to "
            f"{query}."
        )

    @property
    def notes(self) -> list[str]:
        """What a reader must know before acting on the matches."""
        notes = ["A similarity is not an identification.", *self._describe_threshold()]
        if self._has_scores and self.matches:
            notes.append(
                "Similarities within and across modalities differ in scale, so the ranking is by score: "
                + (
                    "the cross-modality similarity with the same false accept rate in the calibration."
                    if self.is_calibrated
                    else "the number of standard deviations above this query's mean over the modality's entries."
                )
            )
        if self.untimed_count:
            notes.append(
                f"{self.untimed_count:,} tracklet(s) or image(s) have no recording time and were not searched. "
                "Omit --since and --until to include them."
            )
        if stale_count := sum(match.file_status in (FileStatus.CHANGED, FileStatus.MISSING) for match in self.matches):
            notes.append(
                f"{stale_count} listed file(s) changed or went missing after indexing; each similarity is that of the "
                "earlier image. Rerun `agfreid index` for changed files, and `agfreid remove` for missing ones."
            )
        if self.outdated_count:
            notes.append(
                f"{self.outdated_count:,} of the images searched have outdated features from an earlier image decoder, "
                "and may be ranked wrongly. Rerun `agfreid index` on their directories to embed them again."
            )
        return notes + self.query.warnings

    def __str__(self) -> str:
        notes = [
            textwrap.fill(line, 100, break_long_words=False, break_on_hyphens=False)
            for note in self.notes
            for line in note.splitlines()
        ]
        table = [*self._format_table(), ""] if self.matches else []
        return "\n".join([self.summary, "", *table, *notes])

    def save(self, path: PathLike) -> None:
        """Write the result as JSON, CSV or HTML, according to the suffix of `path`."""
        formatters = {".json": self._format_json, ".csv": self._format_csv, ".html": self._format_html}
        suffix = Path(path).suffix.lower()
        if suffix not in formatters:
            raise UserError(f"Cannot infer the format of {path}. Use one of the suffixes {', '.join(formatters)}.")
        if Path(path).name == MANIFEST_NAME and Path(path).with_name(DATABASE_NAME).exists():
            raise UserError(f"{path} is a gallery's manifest. Choose another file name.")
        write_text(path, formatters[suffix]())

    @property
    def _has_scores(self) -> bool:
        return not isinstance(self.among, Modality)

    @property
    def _unit(self) -> str:
        if 0 < self.tracklet_count < self.gallery_size:
            return "tracklets and images"
        return "tracklets" if self.tracklet_count else "images"

    def _describe_threshold(self) -> list[str]:
        threshold = self.threshold
        if not self.matches:
            return []
        if threshold is None:
            notes = ["A ranking has a first match even when the person is not in the gallery."]
            if self.fpir is not None:
                notes.append(
                    f"The calibration is too small for {100 * self.fpir:g}% false positives per search of "
                    f"{self.gallery_size:,} {self._unit}, so no match is marked. Calibrate on more identities, filter "
                    "the search or increase --fpir."
                )
            return notes
        notes = []
        if not any(match.above_threshold for match in self.matches):
            notes.append("No match is above the threshold: the person may not be in the gallery.")
        notes.append(
            f"On {threshold.identity_count:,} held-out identities, the threshold {threshold.similarity:.3f} accepted "
            f"{threshold.true_accepts:.1%} of same-identity {'cross-modality ' * self._has_scores}pairs and "
            f"{100 * threshold.false_accepts:.2g}% of others."
        )
        if self.fpir is not None:
            notes.append(
                f"At that rate, up to about {100 * self.fpir:g}% of searches like this one mark a match although the "
                "person is absent."
            )
        else:
            notes.append(
                "That rate is per pair, for one query image: an average search of this gallery has about "
                f"{threshold.false_accepts * self.gallery_size:,.1f} {self._unit} of other people above the threshold."
            )
        return notes

    def _format_table(self) -> list[str]:
        """Return aligned lines, without the columns that are empty in every row."""
        rows = [self._format_cells(match) for match in self.matches]
        columns = []
        for name in rows[0]:
            if any(row[name] for row in rows):
                cells = [name, *(escape_control_characters(row[name] or "-") for row in rows)]
                justify = str.rjust if name in NUMERIC_COLUMNS else str.ljust
                width = max(map(len, cells))
                columns.append([justify(cell, width) for cell in cells])
        return ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]

    def _format_cells(self, match: Match) -> dict[str, str | None]:
        label = STATUS_LABELS[match.file_status]
        name_column = "tracklet" if match.tracklet_id else "path"
        return {
            "rank": str(match.rank),
            "score": f"{match.score:.3f}" if self._has_scores else None,
            "similarity": f"{match.similarity:.3f}",
            "threshold": {None: None, True: "above", False: "below"}[match.above_threshold],
            "modality": str(match.modality) if self._has_scores else None,
            "camera": match.camera,
            "time": describe_time(match.crops, match.video),
            "tracklet": None,
            "path": None,
        } | {name_column: f"{match.tracklet_id or match.path}{f'  [{label}]' if label else ''}"}

    def _format_json(self) -> str:
        threshold = None
        if self.threshold:
            keys = ("similarity", "true_accepts", "false_accepts", "people")
            threshold = dict(zip(keys, self.threshold, strict=True))
        fields = {
            "queries": self.queries,
            "query_tracklet_id": self.query.tracklet and self.query.tracklet.tracklet_id,
            "modality": str(self.modality),
            "among": str(self.among),
            "filter": _convert_fields(self.search_filter),
            "searched": self.gallery_size,
            "threshold": threshold,
            "fpir": self.fpir,
            "notes": self.notes,
            "matches": [
                _convert_fields(match) | {"crops": list(map(_convert_fields, match.crops))} for match in self.matches
            ],
        }
        return json.dumps(fields, indent=2) + "\n"

    def _format_csv(self) -> str:
        text = io.StringIO()
        box_columns = ("x1", "y1", "x2", "y2")
        columns = [name for name in Match._fields if name not in ("box", "crops")]
        writer = csv.writer(text)
        writer.writerow([*columns, *box_columns])
        for match in self.matches:
            fields = _convert_fields(match)
            writer.writerow([*(_escape_cell(fields[name]) for name in columns), *(match.box or [None] * 4)])
        return text.getvalue()

    def _format_html(self) -> str:
        # Check the files again, because they may have changed since the search.
        matches = [
            build_match(match.rank, candidate, match.score or 0, self.threshold)
            for match, candidate in zip(self.matches, self.candidates, strict=True)
        ]
        notes = replace(self, matches=matches).notes
        return render_result_page(
            self.query, matches, self.candidates, summary=self.summary, notes=notes, has_scores=self._has_scores
        )


def _convert_fields(record: Match | Crop | SearchFilter) -> dict[str, Any]:
    """Return the fields of `record`, with times and modalities as text."""
    return {
        name: value.isoformat() if isinstance(value, datetime) else str(value) if isinstance(value, Modality) else value
        for name, value in record._asdict().items()
    }


def _escape_cell(value: object) -> object:
    return escape_formula(escape_control_characters(value)) if isinstance(value, str) else value
