"""Exact nearest neighbors, computed in blocks on the features' device."""

from collections.abc import Iterator

import torch
from torch import Tensor

BLOCK_SIZE = 2048


def iterate_similarity_blocks(features: Tensor) -> Iterator[tuple[slice, slice, Tensor]]:
    """Yield (rows, columns, dot products) for each block of `features @ features.T`, from half of the products."""
    blocks = [slice(start, start + BLOCK_SIZE) for start in range(0, len(features), BLOCK_SIZE)]
    for index, rows in enumerate(blocks):
        for columns in blocks[index:]:
            similarities = features[rows] @ features[columns].T
            if columns != rows:
                yield columns, rows, similarities.T.contiguous()
            yield rows, columns, similarities


def find_nearest_neighbors(features: Tensor, count: int) -> Tensor:
    """Return the (n, min(count, n)) nearest rows of (n, width) `features` in Euclidean distance, itself first."""
    count = min(count, len(features))
    half_squared_norms = features.norm(dim=1).square() / 2
    best_scores = features.new_full((len(features), count), -torch.inf)
    best_indices = torch.zeros_like(best_scores, dtype=torch.long)
    for rows, columns, scores in iterate_similarity_blocks(features):
        scores -= half_squared_norms[columns]
        if rows == columns:
            scores.fill_diagonal_(torch.inf)
        scores, indices = scores.topk(min(count, scores.shape[1]), sorted=False)
        best_scores[rows], order = torch.cat([best_scores[rows], scores], dim=1).topk(count)
        best_indices[rows] = torch.cat([best_indices[rows], indices + columns.start], dim=1).gather(1, order)
    return best_indices
