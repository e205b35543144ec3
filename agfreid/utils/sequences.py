"""Selecting from sequences."""

from collections.abc import Sequence

import numpy as np


def sample_evenly[Item](items: Sequence[Item], count: int) -> list[Item]:
    """Return at most `count` evenly spaced items, from the first to the last."""
    return [items[index] for index in np.linspace(0, len(items) - 1, min(count, len(items))).astype(int)]
