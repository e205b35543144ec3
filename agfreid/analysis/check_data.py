"""Validating a data root before training."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2

from agfreid.datasets.duplicates import THUMBNAIL_SIZE, HashedImages, compute_image_hash, find_duplicates, stack_hashes
from agfreid.datasets.images import map_image_files, read_image
from agfreid.datasets.layouts import Layout, Scan, detect_layout
from agfreid.datasets.layouts.scan import format_name_list
from agfreid.datasets.layouts.sysu import SPLITS_FILE
from agfreid.evaluation.protocols import make_protocol
from agfreid.evaluation.split_file import read_split_file
from agfreid.structures.modality import Modality
from agfreid.structures.sample import Sample, collect_labels
from agfreid.utils.errors import UserError
from agfreid.utils.files import PathLike
from agfreid.utils.text import escape_control_characters

MAX_GRAY_CHROMA = 12  # The mean difference between a pixel's largest and smallest channel, in gray levels.


class SplitCounts(NamedTuple):
    identities: int
    visible: int
    infrared: int


class ImageSummary(NamedTuple):
    perceptual_hash: bytes
    has_color: bool


@dataclass
class DataReport:
    layout: str
    root: Path
    counts: dict[str, SplitCounts]  # Of the default trial. "train" includes "val".
    published: dict[str, SplitCounts]
    errors: list[str]  # These prevent training.
    warnings: list[str]
    tracklet_summary: tuple[str, ...] = ()  # A line per modality, if the training images have no identities.


def check_data(root: PathLike) -> DataReport:
    """Read every list and decode every image of the registered dataset in `root`. Nothing is downloaded or written."""
    layout = detect_layout(root)
    scan = layout.scan
    scans = [trial.scan for trial in dict.fromkeys([layout, *map(layout.select_trial, layout.list_trials())])]
    validation_samples = [sample for sample in scan.train if sample.person in scan.validation_people]
    splits = {"train": scan.train, "val": validation_samples, "test": scan.test}
    if not layout.has_identities:
        splits = {split_name: samples for split_name, samples in splits.items() if samples or split_name == "train"}
    report = DataReport(
        layout.name,
        layout.root,
        counts={split_name: _count_samples(samples) for split_name, samples in splits.items()},
        published={split_name: SplitCounts(*counts) for split_name, counts in layout.published.items()},
        errors=[error for trial_scan in scans for error in trial_scan.errors],
        warnings=[warning for trial_scan in scans for warning in trial_scan.warnings],
    )
    if not layout.has_identities:
        report.tracklet_summary = _summarize_tracklets(scan.train)
    if scan.test or layout.has_identities:
        _check_protocol(layout, report)
    samples = {sample for trial_scan in scans for sample in trial_scan.train + trial_scan.test}
    summaries = _summarize_images(sorted({sample.path for sample in samples}), report)
    _check_infrared_color(samples, summaries, report)
    _check_duplicates(scans, summaries, report)
    report.errors = list(dict.fromkeys(report.errors))
    report.warnings = list(dict.fromkeys(report.warnings))
    return report


def format_report(report: DataReport) -> str:
    lines = [f"{report.root}: the {report.layout} layout", "", _format_row("", SplitCounts._fields)]
    for split_name, counts in report.counts.items():
        cells = [f"{count:,}" for count in counts]
        if split_name == "train" and report.tracklet_summary:
            lines.append(_format_row("train", ["unknown", *cells[1:]]))
        else:
            lines.append(_format_row("train + val" if split_name == "train" else split_name, cells))
        if published := report.published.get(split_name):
            comparison = "equal" if published == counts else "differs"
            lines.append(_format_row("  published", [*(f"{count:,}" for count in published), comparison]))
    lines += ["", *report.tracklet_summary]
    lines += [f"warning: {warning}" for warning in report.warnings]
    lines += [f"error: {error}" for error in report.errors] or ["Ready for training."]
    return "\n".join(map(escape_control_characters, lines))


def _format_row(title: str, cells: Sequence[str]) -> str:
    return f"{title:<12}" + "".join(f"{cell:>11}" for cell in cells)


def _count_samples(samples: Sequence[Sample]) -> SplitCounts:
    image_counts = Counter(sample.modality for sample in samples)
    identity_count = len({sample.person for sample in samples})
    return SplitCounts(identity_count, image_counts[Modality.VISIBLE], image_counts[Modality.INFRARED])


def _summarize_tracklets(samples: Sequence[Sample]) -> tuple[str, ...]:
    lines = []
    for modality in Modality:
        sizes = Counter(sample.person for sample in samples if sample.modality == modality).values()
        lengths = [size for size in sizes if size > 1]
        longest = f" of up to {max(lengths):,} images" if lengths else ""
        lines.append(f"{modality}: {len(lengths):,} tracklets{longest} and {len(sizes) - len(lengths):,} loose images")
    return tuple(lines)


def _check_protocol(layout: Layout, report: DataReport) -> None:
    protocol_name = layout.protocol
    if protocol_name == "sysu-official":
        _check_split_file(layout, report)
        protocol_name = "sysu-seeded"  # It has the same remaining requirements, and downloads nothing.
    if not report.errors:
        try:
            make_protocol(protocol_name, collect_labels(layout.scan.test), layout.splits_file)
        except UserError as error:
            report.errors.append(str(error))


def _check_split_file(layout: Layout, report: DataReport) -> None:
    if layout.splits_file is None:
        report.warnings.append(f"There is no {SPLITS_FILE} to check. Training will download the official one.")
        return
    try:
        expected_counts = Counter({key: table.shape[1] for key, table in read_split_file(layout.splits_file).items()})
    except UserError as error:
        report.errors.append(str(error))
        return
    actual_counts = Counter((sample.camera, sample.person_id) for sample in layout.scan.test)
    person_ids = {person_id for _, person_id in actual_counts}
    for key in sorted({*actual_counts, *expected_counts}):
        camera, person_id = key
        if person_id in person_ids and actual_counts[key] != expected_counts[key]:
            report.errors.append(
                f"{layout.root}/cam{camera}/{person_id:04d} has {actual_counts[key]} images, but {SPLITS_FILE} "
                f"expects {expected_counts[key]}. Restore the directory from the dataset's archive."
            )


def _summarize_images(paths: Sequence[str], report: DataReport) -> dict[str, ImageSummary]:
    """Return the summary of each readable image, and report the others."""
    summaries = {}
    for path, result in zip(paths, map_image_files(_summarize_image, paths, "Checking"), strict=True):
        if isinstance(result, str):
            report.errors.append(result)
        else:
            summaries[path] = result
    return summaries


def _summarize_image(path: str) -> ImageSummary | str:
    """Return the image's summary, or the error message if it cannot be decoded."""
    try:
        image = read_image(path)
    except UserError as error:
        return str(error)
    thumbnail = cv2.resize(image, THUMBNAIL_SIZE, interpolation=cv2.INTER_NEAREST)
    red, green, blue = cv2.split(thumbnail)
    chroma = cv2.mean(cv2.max(cv2.max(red, green), blue) - cv2.min(cv2.min(red, green), blue))[0]
    return ImageSummary(compute_image_hash(image), chroma > MAX_GRAY_CHROMA)


def _check_infrared_color(samples: Iterable[Sample], summaries: Mapping[str, ImageSummary], report: DataReport) -> None:
    paths = {sample.path for sample in samples if sample.modality == Modality.INFRARED} & summaries.keys()
    if color_paths := [path for path in paths if summaries[path].has_color]:
        report.warnings.append(
            f"{len(color_paths):,} of {len(paths):,} infrared images are in color: {format_name_list(color_paths)}. "
            "They use a false-color palette or are visible images. A model works only with the palette that it was "
            "trained on, so export all infrared images as white-hot grayscale, or all in the same palette."
        )


def _check_duplicates(scans: Sequence[Scan], summaries: Mapping[str, ImageSummary], report: DataReport) -> None:
    """Report copies of training images. Copies among validation images prevent only `--split val`."""

    def describe_copies(scored: Iterable[Sample], train: Iterable[Sample]) -> list[str]:
        queries, references = ([sample for sample in split if sample.path in summaries] for split in (scored, train))
        duplicates = find_duplicates(collect_hashes(queries), collect_hashes(references))
        return [
            f"{queries[query_index].path} is a copy of {references[reference_index].path}"
            for query_index, reference_index in duplicates.items()
            if queries[query_index].person != references[reference_index].person  # Otherwise `scan` reports it.
        ]

    def collect_hashes(samples: Sequence[Sample]) -> HashedImages:
        hashes = stack_hashes([summaries[sample.path].perceptual_hash for sample in samples])
        return HashedImages(hashes, [sample.person for sample in samples])

    for scan in scans:
        for copy in describe_copies(scan.test, scan.train):
            report.errors.append(f"The test image {copy}. Keep each identity in one split.")
        validation = [sample for sample in scan.train if sample.person in scan.validation_people]
        train = [sample for sample in scan.train if sample.person not in scan.validation_people]
        for copy in describe_copies(validation, train):
            report.warnings.append(f"The validation image {copy}. --split val is refused until one is removed.")
