"""A dataset with one directory per split, modality and identity."""

import os
from collections import defaultdict
from collections.abc import Mapping
from typing import ClassVar

from agfreid.datasets.directories import list_directory, normalize_name, walk_files
from agfreid.datasets.layouts.base import Layout, MetaInfo
from agfreid.datasets.layouts.scan import Scan, format_name_list, get_default_camera
from agfreid.registry import DATASETS
from agfreid.structures.modality import Modality
from agfreid.structures.sample import Sample


@DATASETS.register_module()
class Folder(Layout):
    """Identities are numbered from 1 in name order. A subdirectory of an identity gives its images' `camera_name`."""

    METAINFO: ClassVar[MetaInfo] = {
        "name": "folder",
        "protocol": "folder",
        "expected": "{train,test}/{visible,infrared}/<identity>/<images>",
        "markers": ("train/visible", "train/infrared", "test/visible", "test/infrared"),
    }

    def read(self, scan: Scan) -> None:
        read_identity_directories(scan, {"train": scan.train, "test": scan.test})


def read_identity_directories(scan: Scan, splits: Mapping[str, list[Sample]]) -> None:
    """Append the samples in `<split name>/<modality>/<identity>/` to each list of `splits`."""
    groups = {
        (split_name, modality): _list_images_by_identity(scan, f"{split_name}/{modality!s}")
        for split_name in splits
        for modality in Modality
    }
    person_ids = {name: person_id for person_id, name in enumerate(sorted(set().union(*groups.values())), 1)}
    for (split_name, modality), identities in groups.items():
        for identity, camera_names in identities.items():
            labels = (identity, person_ids[identity], get_default_camera(modality), modality)
            for frame, path in enumerate(sorted(camera_names, key=normalize_name), 1):
                splits[split_name].append(Sample(path, *labels, frame, camera_names[path]))


def _list_images_by_identity(scan: Scan, relative_path: str) -> dict[str, dict[str, str | None]]:
    """Return identity -> image path -> camera name."""
    directory = scan.root / relative_path
    if not directory.is_dir():
        scan.error(f"{directory} is missing. Create it, with a directory of images for each identity.")
    names, files = list_directory(str(directory))
    if files:
        scan.warn(f"Skipped files in {directory} that are in no identity's directory: {format_name_list(files)}.")
    identities: dict[str, dict[str, str | None]] = defaultdict(dict)
    for name in names:
        prefix = f"{directory}/{name}/"
        for path in scan.filter_image_paths(walk_files(prefix)):
            subdirectory, separator, _ = path.removeprefix(prefix).replace(os.sep, "/").partition("/")
            identities[normalize_name(name)][path] = normalize_name(subdirectory) if separator else None
    return identities
