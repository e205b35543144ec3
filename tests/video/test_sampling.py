import numpy as np
import pytest

from agfreid.structures.modality import Modality
from agfreid.video.decoding import Frame, Video
from agfreid.video.sampling import FrameSampler


def sample_modality_starts(chroma_amplitudes):
    """Sample one gray frame per second, whose two halves differ in red from the mean by an amplitude."""
    signs = np.repeat([1, -1], 16).reshape(-1, 1, 1)
    images = [(np.full((32, 32, 3), 128) + signs * (red, 0, 0)).astype(np.uint8) for red in chroma_amplitudes]
    frames = (Frame(index, index, image.copy) for index, image in enumerate(images))
    sampler = FrameSampler(Video(frames, len(images), None, None), 1, None)
    assert len(list(sampler.sample_frames())) == len(images)
    return sampler.modality_starts


@pytest.mark.parametrize(
    ("chroma_amplitudes", "expected"),
    [
        ([8, 5, 2, 5, 8, 5], [(0, Modality.VISIBLE), (2, Modality.INFRARED), (4, Modality.VISIBLE)]),
        ([0] * 15 + [5], [(0, Modality.INFRARED), (15, Modality.VISIBLE)]),
    ],
    ids=["borderline frame keeps the modality after a switch", "gray scene is visible at dawn"],
)
def test_hysteresis_is_temporary(chroma_amplitudes, expected):
    assert sample_modality_starts(chroma_amplitudes) == expected
