"""Datasets in the layout that `extract-tracklets` writes."""

import zlib
from datetime import datetime, timedelta

import numpy as np

from agfreid.datasets.tracklet_table import CropRecord, read_tracklet_table, write_tracklet_table
from agfreid.structures.modality import Modality
from tests.retrieval.pixel_model import compute_feature, write_images

START_TIME = "2026-01-11T17:00:00+08:00"
QUERY = np.random.default_rng(9).integers(0, 256, (2, 2, 3), np.uint8)


def add_tracklet(
    root, tracklet_id, camera="gate", start=START_TIME, modality="visible", crop_count=3, shape=(2, 2, 3), video=None
):
    """Write crops that are a minute apart, append them to the table, and return their paths."""
    seed = zlib.crc32(f"{tracklet_id}{camera}{start}".encode())
    paths = write_images(root / "train" / modality / tracklet_id, crop_count, seed, shape)
    table_path = root / "tracklets.csv"
    records = list(read_tracklet_table(table_path)) if table_path.exists() else []
    for index, path in enumerate(paths):
        records.append(
            CropRecord(
                path=path.relative_to(root).as_posix(),
                tracklet_id=tracklet_id,
                camera=camera,
                modality=Modality.parse(modality),
                timestamp=start and datetime.fromisoformat(start) + timedelta(minutes=index),
                video=video or f"/videos/{seed}/{camera}.mp4",
                frame_index=1500 * index,
                video_time=60 * index,
                box=(seed % 1000, index, 1100, 200),
            )
        )
    write_tracklet_table(table_path, records)
    return paths


def compute_mean_similarity(paths, queries=(QUERY,)):
    return np.mean([compute_feature(path) @ compute_feature(query) for path in paths for query in queries])


def search_all(gallery, **options):
    return gallery.search(QUERY, "infrared", 1000, color_order="rgb", **{"among": "all"} | options)


def list_tracklet_ids(gallery, **options):
    return sorted(match.tracklet_id for match in search_all(gallery, **options).matches)
