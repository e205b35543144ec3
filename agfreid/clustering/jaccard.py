"""The sparse k-reciprocal encoding of Zhong et al. (CVPR 2017), shared by re-ranking and clustering."""

import numpy as np
from scipy.sparse import csr_array, eye_array, vstack

MAX_NEIGHBORS = 200  # the sparse matrices grow faster than linearly with k1 and k2
CHUNK_TERMS = 2**20  # small enough to fit in the CPU cache


def expand_reciprocal_sets(neighbors: np.ndarray, half_count: int) -> csr_array:
    """Add each member's smaller reciprocal set to a reciprocal set that contains more than two thirds of it.

    Args:
        neighbors: (n, k) indices of each image's nearest neighbors, nearest first.
        half_count: The number of those neighbors that define the smaller sets.

    Returns:
        An (n, n) matrix whose row i is nonzero at the members of the set of image i.
    """
    full_sets = _find_reciprocal_sets(neighbors)
    half_sets = _find_reciprocal_sets(neighbors[:, :half_count])
    is_merged = (full_sets @ half_sets.T).multiply(full_sets).tocsr()
    is_merged.data = 3 * is_merged.data > 2 * half_sets.sum(axis=1)[is_merged.indices]
    is_merged.eliminate_zeros()
    return full_sets + is_merged @ half_sets


def encode_sets(rows: np.ndarray, columns: np.ndarray, weights: np.ndarray, neighbors: np.ndarray) -> csr_array:
    """Scale each row's `weights` to a sum of 1, then average the rows over each image's (n, k2) `neighbors`."""
    image_count, neighbor_count = neighbors.shape
    encodings = csr_array((weights / np.bincount(rows, weights)[rows], (rows, columns)), (image_count, image_count))
    return _make_adjacency(neighbors) @ encodings / neighbor_count


def sum_minima(left: csr_array, right: csr_array) -> csr_array:
    """Return `left @ right` with the minimum of two elements instead of their product. Duplicates are not summed."""
    pairs = right[left.indices]
    minima = np.minimum(left.data.repeat(np.diff(pairs.indptr)), pairs.data)
    return csr_array((minima, pairs.indices, pairs.indptr[left.indptr]), (left.shape[0], right.shape[1]))


def convert_to_jaccard(intersections: np.ndarray) -> np.ndarray:
    """Map the sums of minima of two encodings to their Jaccard distances."""
    return 1 - intersections / (2 - intersections)


def find_close_pairs(encodings: csr_array, max_distance: float) -> csr_array:
    """Return the Jaccard distances of at most `max_distance` < 1 as an (n, n) matrix, with explicit zeros."""
    encodings = encodings.astype(np.float32)
    inverted_index = encodings.T.tocsr()
    term_counts = np.diff(inverted_index.indptr)[encodings.indices].cumsum()[encodings.indptr[1:] - 1]
    ends = [*np.flatnonzero(np.diff(term_counts // CHUNK_TERMS)) + 1, len(term_counts)]
    identity = eye_array(len(term_counts), dtype=np.float32, format="csr")
    chunks = []
    for start, end in zip([0, *ends], ends, strict=False):
        # The product sums duplicate entries in linear time; `sum_duplicates` would sort them.
        chunk = sum_minima(encodings[start:end], inverted_index) @ identity
        chunk.data[convert_to_jaccard(chunk.data) > max_distance] = 0
        chunk.eliminate_zeros()
        chunks.append(chunk.copy())  # releases the eliminated entries
    distances = vstack(chunks, format="csr")
    distances.data = convert_to_jaccard(distances.data).clip(min=0)
    return distances


def _find_reciprocal_sets(neighbors: np.ndarray) -> csr_array:
    adjacency = _make_adjacency(neighbors)
    return adjacency.multiply(adjacency.T)


def _make_adjacency(neighbors: np.ndarray) -> csr_array:
    image_count, neighbor_count = neighbors.shape
    edges = np.arange(image_count).repeat(neighbor_count), neighbors.ravel()
    return csr_array((np.ones(neighbors.size), edges), (image_count, image_count))
