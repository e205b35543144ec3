"""Examples of a run's matched clusters, which training writes for the report."""

from typing import TypedDict

EXAMPLES_FILE = "vis_data/clusters.json"


class ClusterExample(TypedDict):
    image_count: int  # of the images that were clustered
    paths: list[str]  # a few of them, relative to the data root


class MatchExample(TypedDict):
    similarity: float  # the cosine of the two centroids
    clusters: list[ClusterExample]  # visible, then infrared


class ClusterExamples(TypedDict):
    epoch: int  # the epochs completed
    summary: str
    match_count: int
    matches: list[MatchExample]  # evenly spaced, from the most similar to the least
