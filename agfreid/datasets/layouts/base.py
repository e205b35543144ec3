"""The base class of datasets: root lookup, validation and splitting by identity."""

import hashlib
import logging
import os
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self, TypedDict

from agfreid.config.building import get_parameters
from agfreid.datasets.layouts.root import find_root
from agfreid.datasets.layouts.scan import Scan, format_name_list
from agfreid.registry import DATASETS
from agfreid.structures.modality import Modality
from agfreid.structures.sample import Sample
from agfreid.utils.errors import UserError
from agfreid.utils.files import PathLike

VALIDATION_FRACTION = 0.2
MIN_IDENTITIES = 2  # For training, and for validation.


class MetaInfo(TypedDict, total=False):
    """The constants of a dataset. A subclass inherits the keys that it omits."""

    name: str  # Identifies the dataset in reports and checkpoints.
    protocol: str  # The default evaluation protocol, a key of PROTOCOLS.
    expected: str  # Describes the root's contents in error messages.
    markers: Sequence[str]  # Relative paths. A root contains at least one of them.
    published: Mapping[str, tuple[int, int, int]]  # Split -> identities, visible images, infrared images.


class Split(NamedTuple):
    train: list[Sample]
    scored: list[Sample]


class Layout(ABC):
    """A dataset on disk. A subclass defines `METAINFO` and implements `read`.

    Each key of `METAINFO` is also a class attribute, and may be defined as one instead.

    Args:
        root: The dataset's directory, or its parent. A subclass may take more arguments from the `dataset` config.
    """

    METAINFO: ClassVar[MetaInfo] = {"markers": (), "published": {}}

    name: ClassVar[str]
    protocol: ClassVar[str]
    expected: ClassVar[str]
    markers: ClassVar[Sequence[str]] = ()
    published: ClassVar[Mapping[str, tuple[int, int, int]]] = {}
    has_identities: ClassVar[bool] = True  # If False, the `person` of a training sample names its tracklet.

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        declared = vars(cls).get("METAINFO", {})
        for key in MetaInfo.__annotations__.keys() & declared.keys():
            setattr(cls, key, declared[key])
        if isinstance(cls.markers, str):  # ("name") without the comma.
            cls.markers = (cls.markers,)
        attributes = {key: getattr(cls, key) for key in MetaInfo.__annotations__ if hasattr(cls, key)}
        cls.METAINFO = getattr(super(cls, cls), "METAINFO", {}) | declared | attributes

    def __init__(self, root: PathLike) -> None:
        if missing_keys := [key for key in MetaInfo.__annotations__ if not hasattr(self, key)]:
            raise UserError(f"{type(self).__name__}.METAINFO has no {format_name_list(missing_keys)}. Add these keys.")
        self.root = find_root(root, self.is_root, self.expected)

    @classmethod
    def is_root(cls, directory: Path) -> bool:
        """Return whether `directory` is a root of this dataset. Override it if `markers` cannot express the test."""
        return any(os.path.exists(directory / marker) for marker in cls.markers)

    @classmethod
    def get_detection_priority(cls, directory: Path) -> int:
        """Of several built-in datasets that accept `directory`, the one with the highest priority is detected."""
        return 0

    @abstractmethod
    def read(self, scan: Scan) -> None:
        """Add every image to `scan`, with `scan.add_image` or as a `Sample` in `scan.train` or `scan.test`."""

    @property
    def splits_file(self) -> Path | None:
        """The file of predefined galleries that the protocol receives as `splits`, if the root has one."""
        return None

    def get_config(self) -> dict[str, Any]:
        """Return the `dataset` config: the registered type, and each constructor argument stored as an attribute."""
        type_names = (name for name, registered in DATASETS.module_dict.items() if registered is type(self))
        arguments = {name: vars(self)[name] for name in get_parameters(type(self)) if name in vars(self)}
        return {
            "type": next(type_names, type(self).__name__),
            **{name: os.fspath(value) if isinstance(value, Path) else value for name, value in arguments.items()},
            "root": os.fspath(self.root),
        }

    def list_trials(self) -> list[int]:
        """Return the values of the constructor's `trial` argument that the root provides, if it has that argument."""
        return []

    def select_trial(self, trial: int) -> Self:
        """Return this dataset as divided by `trial`. A dataset without trials returns itself."""
        arguments = self.get_config()
        del arguments["type"]
        if arguments.get("trial", trial) == trial:
            return self
        arguments["trial"] = trial
        return type(self)(**arguments)

    @cached_property
    def scan(self) -> Scan:
        """All samples in the root, with all errors and warnings."""
        scan = Scan(self.root)
        self.read(scan)
        scan.finalize()
        self._check_identities(scan)
        if not scan.validation_people:
            scan.validation_people = _select_validation_identities(_find_paired_identities(scan.train))
        return scan

    def split(self, which: str = "test") -> Split:
        """Return the samples to train on and the samples to score.

        Args:
            which: "test", or "val" to score the validation identities and exclude them from training.

        Raises:
            UserError: With the first error of `scan`, if it has any.
        """
        if which not in ("test", "val"):
            raise UserError(f"The split must be 'test' or 'val', not {which!r}.")
        scan = self._validated_scan
        held_out = scan.validation_people if which == "val" else set()
        train_identities = _find_paired_identities(scan.train) - held_out
        if len(train_identities) < MIN_IDENTITIES:
            raise UserError(
                f"{self.root} has too few training identities for split 'val': {len(train_identities)} would remain, "
                f"and training needs {MIN_IDENTITIES}. Add identities."
            )
        train = [sample for sample in scan.train if sample.person in train_identities]
        if which == "test":
            return Split(train, list(scan.test))
        return Split(train, [sample for sample in scan.train if sample.person in held_out])

    def list_unfiltered_training_samples(self, which: str = "test") -> list[Sample]:
        """Like `split(which).train`, but with the identities of one modality, since only labels can exclude those."""
        held_out = {sample.person for sample in self.split(which).scored} if which == "val" else set()
        return [sample for sample in self._validated_scan.train if sample.person not in held_out]

    @cached_property
    def _validated_scan(self) -> Scan:
        if errors := self.scan.errors:
            hint = f" To list all {len(errors)} problems, run: agfreid check-data {self.root}" if errors[1:] else ""
            raise UserError(errors[0] + hint)
        for warning in self.scan.warnings:
            logging.getLogger(__name__).warning(warning)
        return self.scan

    def _check_identities(self, scan: Scan) -> None:
        if overlap := {sample.person for sample in scan.train} & {sample.person for sample in scan.test}:
            scan.error(
                f"{self.root} has the same identities in training and test, which would inflate the scores: "
                f"{format_name_list(overlap)}. Keep each in one split, or rename them if they are different identities."
            )
        self._check_split_identities(scan, "training")
        self._check_split_identities(scan, "test")

    def _check_split_identities(self, scan: Scan, split_name: str) -> None:
        samples, minimum, treatment = {
            "training": (scan.train, MIN_IDENTITIES, "are excluded"),
            "test": (scan.test, 1, "have no true match and serve only as distractors"),
        }[split_name]
        self._check_person_ids(scan, samples)
        paired = _find_paired_identities(samples)
        if len(paired) < minimum:
            scan.error(
                f"{self.root} has {len(paired)} {split_name} identities with both visible and infrared images, "
                f"and needs at least {minimum}. It should contain {self.expected}."
            )
        if unpaired := {sample.person for sample in samples} - paired:
            scan.warn(
                f"{split_name.title()} identities with only one modality {treatment}: {format_name_list(unpaired)}."
            )

    def _check_person_ids(self, scan: Scan, samples: Sequence[Sample]) -> None:
        """Protocols compare `person_id` and splits compare `person`, so the two must correspond one to one."""
        pairs = {(sample.person, sample.person_id) for sample in samples}
        for field_index in range(2):
            groups = defaultdict(list)
            for pair in sorted(pairs):
                groups[pair[field_index]].append(pair)
            if conflict := next((group for group in groups.values() if len(group) > 1), None):
                scan.error(
                    f"{type(self).__name__}.read gives (person, person_id) as {conflict[0]} and as {conflict[1]}. "
                    "Give each identity one name and one number."
                )


def _find_paired_identities(samples: Sequence[Sample]) -> set[str]:
    """Return the identities that have images in both modalities."""
    visible, infrared = ({sample.person for sample in samples if sample.modality == modality} for modality in Modality)
    return visible & infrared


def _select_validation_identities(identities: set[str]) -> set[str]:
    # Unlike a random generator, a hash selects the same identities for every seed and library version.
    shuffled = sorted(identities, key=lambda name: hashlib.sha256(name.encode(errors="surrogateescape")).digest())
    return set(shuffled[: max(MIN_IDENTITIES, round(VALIDATION_FRACTION * len(identities)))])
