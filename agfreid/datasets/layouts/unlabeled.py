"""A dataset of tracklets and loose images, without identities."""

import os
from collections import Counter
from pathlib import Path
from typing import ClassVar

from agfreid.datasets.directories import list_directory, normalize_name, walk_files
from agfreid.datasets.layouts.base import Layout, MetaInfo, Split
from agfreid.datasets.layouts.folder import read_identity_directories
from agfreid.datasets.layouts.scan import Scan, format_name_list
from agfreid.datasets.tracklet_table import TABLE_NAME, read_tracklet_table
from agfreid.registry import DATASETS
from agfreid.structures.modality import Modality
from agfreid.structures.sample import Sample
from agfreid.utils.errors import UserError

MIN_TRACKLETS = 2  # per modality; a loose image counts as one


@DATASETS.register_module()
class Unlabeled(Layout):
    """The images directly in one subdirectory of `train/<modality>`, at any depth, are a tracklet.

    A training sample's `person` is the relative path of its tracklet, or of the image itself if that is loose.
    Cameras come from `tracklets.csv`, if there is one. `test/` is optional, and labeled as in `Folder`.
    """

    METAINFO: ClassVar[MetaInfo] = {
        "name": "unlabeled",
        "protocol": "folder",
        "expected": "train/{visible,infrared}/ with images or a directory per tracklet, and optionally a labeled test/",
        "markers": ("train/visible", "train/infrared"),
    }
    has_identities = False

    @classmethod
    def get_detection_priority(cls, directory: Path) -> int:
        """`Folder` has the same directories. It needs `test/`, and the same names in both modalities."""
        is_labeled = (directory / "test").is_dir() and _find_shared_names(directory)
        return -1 if is_labeled and not (directory / TABLE_NAME).exists() else 1

    def read(self, scan: Scan) -> None:
        if (self.root / "test").is_dir():
            read_identity_directories(scan, {"test": scan.test})
        elif (names := _find_shared_names(self.root)) and not (self.root / TABLE_NAME).exists():
            scan.warn(
                f"Directories with one name in both modalities are unrelated tracklets: {format_name_list(names)}. "
                "If they are identities, add a labeled test/ and use a config for the folder layout."
            )
        camera_names = self._read_camera_names(scan)
        cameras = {name: number for number, name in enumerate(sorted(set(camera_names.values())), 1)}
        tracklet_ids: dict[str, int] = {}
        frame_counts: Counter[str] = Counter()
        for modality in Modality:
            directory = f"train/{modality!s}"
            for path in scan.filter_image_paths(walk_files(f"{self.root}/{directory}")):
                relative_path = normalize_name(path.removeprefix(f"{self.root}/").replace(os.sep, "/"))
                parent = relative_path.rpartition("/")[0]
                tracklet = relative_path if parent == directory else parent
                tracklet_id = tracklet_ids.setdefault(tracklet, len(tracklet_ids) + 1)
                frame_counts[tracklet] += 1
                camera_name = camera_names.get(relative_path)
                camera = cameras[camera_name] if camera_name else 0
                scan.train.append(
                    Sample(path, tracklet, tracklet_id, camera, modality, frame_counts[tracklet], camera_name)
                )

    def _read_camera_names(self, scan: Scan) -> dict[str, str]:
        """Return the camera of each relative path that the table lists."""
        if not (self.root / TABLE_NAME).exists():
            return {}
        try:
            return {normalize_name(row.path): row.camera for row in read_tracklet_table(self.root / TABLE_NAME)}
        except UserError as error:
            scan.error(str(error))
            return {}

    def split(self, which: str = "test") -> Split:
        if which != "test":
            raise UserError(
                f"{self.root} has no identity labels for the split {which!r}. Omit --split; a labeled test/ is scored."
            )
        scan = self._validated_scan
        return Split(list(scan.train), list(scan.test))

    def _check_identities(self, scan: Scan) -> None:
        for modality in Modality:
            tracklet_count = len({sample.person for sample in scan.train if sample.modality == modality})
            if not tracklet_count:
                scan.error(
                    f"{self.root / 'train' / str(modality)} has no images, but training needs both day (visible) and "
                    "night (infrared) footage. Add some, or if a video's modality was detected wrongly, run "
                    f"extract-tracklets on it with --modality {modality}."
                )
            elif tracklet_count < MIN_TRACKLETS:
                scan.error(
                    f"{self.root / 'train' / str(modality)} has {tracklet_count} tracklets or loose images, and needs "
                    f"at least {MIN_TRACKLETS}. A subdirectory is one tracklet of one person; put other images "
                    "directly in this directory."
                )
        if (self.root / "test").is_dir():
            self._check_split_identities(scan, "test")


def _find_shared_names(root: Path) -> set[str]:
    visible, infrared = (
        {normalize_name(name) for name in list_directory(f"{root}/train/{modality!s}").directories}
        for modality in Modality
    )
    return visible & infrared
